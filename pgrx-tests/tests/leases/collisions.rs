//! The indexes and the shared memory find names, nodes and threads by PostgreSQL's 64-bit hash,
//! `hashtextextended`. Texts that have the same hash must still be told apart.

use beehive_tests::{Conn, Database, Locks};

use crate::rivals;

/// The hash's state, and equally one block of its input.
type Words = [u32; 3];

/// The seed of a lock's key in shared memory.
const DATABASE: &str = "oid::bigint FROM pg_database WHERE datname = current_database()";

/// The step that the hash takes after adding each block to its state.
fn mix(mut state: Words) -> Words {
    for (step, rotation) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
        let (this, next, last) = (step % 3, (step + 1) % 3, (step + 2) % 3);
        state[this] = state[this].wrapping_sub(state[last]) ^ state[last].rotate_left(rotation);
        state[last] = state[last].wrapping_add(state[next]);
    }
    state
}

fn add(state: Words, block: Words) -> Words {
    [0, 1, 2].map(|word| state[word].wrapping_add(block[word]))
}

/// The state after the first block of a text that has two.
fn state_after(block: Words, seed: i64) -> Words {
    const LENGTH: u32 = 24;
    let mut state = [0x9e37_79b9 + LENGTH + 3_923_095; 3];
    if seed != 0 {
        state = mix(add(state, [(seed >> 32) as u32, seed as u32, 0]));
    }
    mix(add(state, block))
}

/// Two texts that have the same hash under the seed that this expression gives. Their first blocks
/// are random, and their second blocks cancel the difference that the first made to the state.
fn colliding(conn: &mut Conn, seed: &str) -> [String; 2] {
    let seed = conn.int(&format!("SELECT {seed}"));
    let mut random = fastrand::Rng::with_seed(0);
    let mut word = || u32::from_ne_bytes([(); 4].map(|()| random.alphanumeric() as u8));
    let is_text = |word: u32| word.to_ne_bytes().iter().all(u8::is_ascii_alphanumeric);
    let blocks = loop {
        let firsts = [(); 2].map(|()| [(); 3].map(|()| word()));
        let [one, other] = firsts.map(|block| state_after(block, seed));
        let difference = [0, 1, 2].map(|index| one[index].wrapping_sub(other[index]));
        let second = difference.map(|difference| {
            (0..1000)
                .map(|_| word())
                .find(|word| is_text(word.wrapping_add(difference)))
        });
        if let [Some(a), Some(b), Some(c)] = second {
            break [
                [firsts[0], [a, b, c]],
                [firsts[1], add([a, b, c], difference)],
            ];
        }
    };
    let [one, other] = blocks.map(|blocks| {
        let bytes = blocks.into_iter().flatten().flat_map(u32::to_ne_bytes);
        bytes.map(char::from).collect::<String>()
    });
    assert_ne!(one, other);
    assert!(conn.is(&format!(
        "SELECT hashtextextended('{one}', {seed}) = hashtextextended('{other}', {seed})"
    )));
    [one, other]
}

#[test]
fn names_whose_hashes_collide_are_different_locks() {
    // The index of holders has the seed 0.
    for seed in ["0", DATABASE] {
        let (mut a, mut b) = rivals();
        let [one, other] = colliding(&mut a, seed);
        a.takes(&one);
        a.gives(&format!("SELECT beehive_is_held('{other}')"), "f");
        a.fails(&format!("SELECT beehive_renew('{other}')"), "55000");
        b.takes(&other);
        assert!(!a.tries(&other) && !b.tries(&one));
        a.run(&format!("SELECT beehive_unlock('{one}')"));
        a.sees(&one, "state", "free");
        a.sees(&other, "state, node", "held|b");
    }
}

#[test]
fn a_holders_shared_holds_of_names_whose_hashes_collide_are_different_holds() {
    let mut a = Database::new().node("a");
    let [one, other] = colliding(&mut a, "0");
    a.run(&format!("SELECT beehive_acquire('{one}', shared => true)"));
    a.gives(&format!("SELECT beehive_release('{other}')"), "f");
    a.run(&format!(
        "SELECT beehive_acquire('{other}', shared => true)"
    ));
    a.gives("SELECT beehive_release_node()", "2");
}

#[test]
fn a_waiter_is_not_queued_for_another_name_with_the_same_hash() {
    let db = Database::new();
    let mut a = db.node("a");
    let [one, other] = colliding(&mut a, DATABASE);
    a.takes(&one);
    let waiter = db
        .node("b")
        .block(&format!("SELECT beehive_acquire('{one}') > 0"));
    db.node("c").takes(&other);
    a.gives("SELECT name FROM beehive_requests", &one);
    a.run(&format!("SELECT beehive_unlock('{one}')"));
    assert_eq!(waiter.text(), "t");
}

#[test]
fn nodes_whose_hashes_collide_are_different_nodes() {
    // The seeds of a node's holds, and of its notices of loss.
    for seed in ["0", "1"] {
        let db = Database::new();
        let [mut one, mut other] = colliding(&mut db.connect(), seed).map(|node| db.node(&node));
        one.run("SELECT beehive_acquire('x', shared => true), beehive_acquire('lost')");
        one.run("SELECT beehive_force_unlock('lost')");
        other.gives(
            "SELECT beehive_is_held('x'), beehive_heartbeat(), beehive_release_node()",
            "f|{}|0",
        );
        one.gives(
            "SELECT beehive_is_held('x'), beehive_heartbeat()",
            "t|{lost}",
        );
    }
}

#[test]
fn threads_whose_hashes_collide_are_different_holders() {
    let mut a = Database::new().node("a");
    let [one, other] = colliding(&mut a, "hashtextextended('x', 0)");
    let permit = |thread| {
        format!(
            "SELECT beehive_acquire('x', thread => '{thread}', permits => 1, wait => '0') IS NOT NULL"
        )
    };
    assert!(a.is(&permit(&one)));
    assert!(!a.is(&permit(&other)));
    a.gives(
        &format!("SELECT beehive_release('x', thread => '{other}')"),
        "f",
    );
}
