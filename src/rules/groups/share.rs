//! How many shards each member of a group is to hold.

use crate::Token;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    /// The token of the member's hold of the group. Of two members, the one with the lower token is
    /// the *senior*.
    pub joined: Token,
    /// How many shards the member holds now.
    pub holds: usize,
}

/// The caller's share of `shards`.
///
/// All get the same *base*, and each shard that is left over goes to a different member. Those
/// that hold more than the base come first, so that they need not give it up, and among equals the
/// senior. The order picks the same members while they take and release towards their shares,
/// so calls at different moments agree, and no shard goes back and forth.
pub fn share(shards: usize, caller: Member, others: impl Iterator<Item = Member>) -> usize {
    let is_senior = |other: &Member| other.joined < caller.joined;
    // Only the members that hold a shard are remembered, and they are no more than the shards.
    let mut members = 1;
    let mut seniors = 0;
    let mut holders = Vec::new();
    for other in others {
        members += 1;
        seniors += usize::from(is_senior(&other));
        holders.extend((other.holds > 0).then_some(other));
    }
    let base = shards / members;
    let left_over = shards % members;
    holders.retain(|other| other.holds > base);
    let seniors_above_base = holders.iter().filter(|other| is_senior(other)).count();
    let ahead = if caller.holds > base {
        seniors_above_base
    } else {
        holders.len() + seniors - seniors_above_base
    };
    base + usize::from(ahead < left_over)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A group whose members take and release one shard at a time, in any order.
    struct Group {
        shards: usize,
        members: Vec<Member>,
        released: usize,
    }

    impl Group {
        fn of(shards: usize, holds: &[usize]) -> Self {
            let member = |(joined, &holds)| Member { joined, holds };
            Self {
                shards,
                members: (1..).zip(holds).map(member).collect(),
                released: 0,
            }
        }

        fn holds(&self) -> Vec<usize> {
            self.members.iter().map(|member| member.holds).collect()
        }

        fn shares(&self) -> Vec<usize> {
            let of = |caller: &Member| {
                let others = self.members.iter().filter(|other| *other != caller);
                share(self.shards, *caller, others.copied())
            };
            self.members.iter().map(of).collect()
        }

        fn step(&mut self, at: usize) {
            let share = self.shares()[at];
            let taken = self.holds().iter().sum::<usize>();
            let holds = &mut self.members[at].holds;
            if *holds > share {
                (*holds, self.released) = (*holds - 1, self.released + 1);
            } else if *holds < share && taken < self.shards {
                *holds += 1;
            }
        }

        /// The fewest releases that any even division takes: the largest holders keep the most.
        fn fewest_releases(&self) -> usize {
            let mut holds = self.holds();
            let count = self.members.len();
            holds.sort_unstable_by(|a, b| b.cmp(a));
            let kept = |rank| self.shards / count + usize::from(rank < self.shards % count);
            let surplus = |(rank, holds): (usize, &usize)| holds.saturating_sub(kept(rank));
            holds.iter().enumerate().map(surplus).sum()
        }
    }

    #[test]
    fn the_shards_left_over_stay_with_those_that_have_them() {
        let shares = |shards, holds| Group::of(shards, holds).shares();
        assert_eq!(shares(64, &[64, 0]), [32, 32]);
        assert_eq!(shares(64, &[0, 0, 0, 32, 32]), [13, 13, 12, 13, 13]);
        assert_eq!(shares(64, &[21, 21, 22]), [21, 21, 22]);
        assert_eq!(shares(2, &[0, 0, 1]), [1, 0, 1]);
        assert_eq!(shares(0, &[0]), [0]);
    }

    #[test]
    fn from_any_start_and_in_any_order_shares_stay_put_and_take_the_fewest_moves() {
        for seed in 0..1000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let shards = rng.usize(..40);
            let count = rng.usize(1..8);
            let mut holds = vec![0; count];
            for _ in 0..rng.usize(..=shards) {
                holds[rng.usize(..count) * rng.usize(1..=count) % count] += 1;
            }
            let mut group = Group::of(shards, &holds);
            let shares = group.shares();
            let fewest = group.fewest_releases();
            assert_eq!(shares.iter().sum::<usize>(), shards, "seed {seed}");
            assert!(
                shares.iter().all(|it| it - shards / count <= 1),
                "seed {seed}"
            );
            while group.holds() != shares {
                group.step(rng.usize(..count));
                assert_eq!(group.shares(), shares, "seed {seed}");
            }
            assert_eq!(group.released, fewest, "seed {seed}");
        }
    }
}
