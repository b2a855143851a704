//! docs/operations.md from top to bottom, each block run by the role that it is meant for.

use beehive_tests::{Database, POSTGRES, Server};

use crate::page::{Page, run_as};

/// The login that the page makes for the application.
const APP: &str = "app_march";

#[test]
fn a_dba_can_follow_the_page() {
    // The page creates roles and changes the configuration, so it gets a server of its own.
    let server = Server::new();
    let database = server.database(POSTGRES);
    let mut page = Page::open("docs/operations.md");

    let create = Page::open("docs/install.md").under("Create the extension");
    run_as(&database, POSTGRES, &create);
    for heading in ["Roles", "Roles"] {
        run_as(&database, POSTGRES, &page.under(heading));
    }
    incident(&mut page, &database);
    settings(&mut page, &database);
    run_as(&database, POSTGRES, &page.under("Upgrade"));
    assert_eq!(page.rest(), [""; 0], "these blocks were not run");
}

fn incident(page: &mut Page, database: &Database) {
    let on_call = |sql: &str| run_as(database, "on_call", sql);
    let mut holder = database.connect_as(APP);
    holder.run("SET application_name = biller");
    let token = holder.int("SELECT beehive_acquire('billing', 'worker-7')");
    holder.run("SELECT beehive_acquire('invoices', 'worker-7')");
    let waiter = database.connect_as(APP);
    let waiter = waiter.spawn("SELECT beehive_acquire('billing', 'worker-8')");
    holder.wait_until("SELECT EXISTS (SELECT FROM beehive_requests)");

    let seen = on_call(&page.under("A lock is stuck"));
    let [description, hold, request] = seen.lines().collect::<Vec<_>>()[..] else {
        panic!("{seen}");
    };
    assert!(description.contains("worker-7"), "{seen}");
    let expected = format!("held|worker-7|{token}|app|127.0.0.1|biller||");
    assert!(hold.starts_with(&expected), "{seen}");
    assert!(request.starts_with("1|worker-8|exclusive|"), "{seen}");

    let recall = format!("\\set token {token}\n{}", page.under("Recall it"));
    assert_eq!(on_call(&recall), "1");
    holder.fails("SELECT beehive_renew('billing', 'worker-7')", "55000");
    assert!(!waiter.is_finished());

    let force = format!("\\set token {token}\n{}", page.under("Force it"));
    assert_eq!(on_call(&force), "1");
    assert!(waiter.text().parse::<i64>().expect("a token") > token);
    assert_eq!(on_call(&force), "0", "it ended the next holder's hold");
    let freed = on_call(&page.under("Force it"));
    assert!(freed.starts_with("invoices|held|"), "{freed}");
    assert!(freed.ends_with("\n1"), "{freed}");

    let events = on_call(&page.under("Afterwards"));
    assert!(events.contains("|force_unlock|worker-7|"), "{events}");
    assert!(events.ends_with("|on_call|worker hangs"), "{events}");
}

fn settings(page: &mut Page, database: &Database) {
    run_as(database, POSTGRES, &page.under("Settings"));
    let mut app = database.connect_as(APP);
    app.fails("SELECT beehive_try_acquire('anonymous')", "22023");
    app.wait_until(
        "SELECT current_setting('beehive.retention')::interval = '7 days'
            AND current_setting('beehive.default_lease')::interval = '30 s'",
    );
}
