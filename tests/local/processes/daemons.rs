//! Programs that go into the background.

use std::fs;
use std::net::TcpListener;

use rustix::process::{Pid, getpgid, kill_process};

use super::{all_end, script, server};
use crate::support::{App, BINARY, Setup, Signal, Wakegate, pause};

/// Notes its id and serves, with nothing left of wakegate's environment or streams.
const DAEMON: &str =
    r#"echo $$ >>ids; exec env -i PORT=$PORT "$0" sample </dev/null >/dev/null 2>&1"#;

fn ids(gate: &Wakegate) -> Vec<Pid> {
    let ids = fs::read_to_string(gate.path("ids")).unwrap();
    ids.lines().map(|id| Pid::from_raw(id.parse().unwrap()).unwrap()).collect()
}

async fn is_named_and_stopped(mut gate: Wakegate) -> Wakegate {
    let shop = gate.wait_for("shop", |shop| shop.reason.contains("in the background")).await;
    assert!(shop.reason.contains("foreground"), "{shop:#?}");
    gate.signal(Signal::TERM);
    assert!(gate.exit().await.success());
    assert!(!gate.log().contains("in use") && !gate.log().contains("SIGKILL"), "{}", gate.log());
    gate
}

#[tokio::test]
async fn a_program_that_goes_into_the_background_is_named_and_stopped() {
    // The last one stays for long enough to be found ready.
    for fork in [
        r#"sh -c "$1" "$0" &"#,
        r#"setsid -f sh -c "$1" "$0""#,
        r#"setsid -f sh -c "$1" "$0"; sleep 0.5"#,
    ] {
        let app = App::command("shop", &["sh", "-c", fork, BINARY, DAEMON]);
        let gate =
            is_named_and_stopped(Wakegate::start(app.set("scaling.minScale", 1)).await).await;
        assert!(!ids(&gate).is_empty());
        assert!(!ids(&gate).iter().any(super::runs), "{fork}");
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn nginx_in_daemon_mode_is_named_and_leaves_its_port_free() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let temp =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|k| format!("{k}_temp_path t;"));
    let http = format!("access_log off; {} server {{ listen {address}; }}", temp.concat());
    let config = format!("pid nginx.pid; events {{}} http {{ {http} }}");
    let app = script("PATH=$PATH:/usr/sbin; exec nginx -p . -c nginx.conf -e error.log");
    let app = app.revision("process.port", address.port()).set("scaling.minScale", 1);
    let gate =
        is_named_and_stopped(Setup::manifest(app).file("nginx.conf", config).start().await).await;
    assert!(gate.log().contains("left `nginx` running"), "{}", gate.log());
    TcpListener::bind(address).unwrap();
}

/// Detaches a process that only SIGKILL ends, or the end of the test, and waits until it runs.
const DETACH: &str = r#"setsid -f sh -c 'trap "" TERM; echo $$ >>ids; : >$POD_NAME
        while [ -e apps.yaml ]; do sleep 0.1; done' >/dev/null 2>&1
    until [ -e $POD_NAME ]; do sleep 0.02; done"#;

#[tokio::test]
async fn what_a_foreground_server_has_detached_survives_however_wakegate_ends() {
    let app = script(&format!(r#"{DETACH}; exec "$0" sample"#));
    let app = app.revision("process.stopTimeout", "300ms");
    for signal in [Signal::TERM, Signal::KILL] {
        let mut gate = Wakegate::start(&app).await;
        let server = server(&gate).await;
        let watchdog = getpgid(Some(server)).unwrap();
        gate.signal(signal);
        all_end(&[server, watchdog]).await;
        pause(100).await;
        assert!(ids(&gate).iter().all(super::runs), "{signal:?}");
    }
}

#[tokio::test]
async fn a_daemon_ends_however_wakegate_does_though_its_parent_has_yet_to_exit() {
    let app = script(&format!("{DETACH}; mkdir first || {{ echo again; sleep 600; }}"));
    let app = app.revision("process.stopTimeout", "300ms").set("scaling.minScale", 1);
    let mut gates = Vec::new();
    for signal in [Signal::TERM, Signal::KILL] {
        let gate = Wakegate::start(&app).await;
        gate.wait_for_line("] again").await;
        gates.push((gate, signal));
    }
    for (gate, signal) in &mut gates {
        assert!(super::runs(&ids(gate)[1]));
        gate.signal(*signal);
        all_end(&ids(gate)).await;
    }
}

#[tokio::test]
async fn a_daemon_ends_when_wakegate_is_killed_before_it_has_seen_the_program_exit() {
    let app = script(&format!("{DETACH}; echo parent $$; exec sleep 600"));
    let app = app.revision("process.stopTimeout", "300ms").set("scaling.minScale", 1);
    let mut gate = Wakegate::start(app).await;
    let line = gate.wait_for_line("] parent ").await;
    let parent = Pid::from_raw(line.rsplit(' ').next().unwrap().parse().unwrap()).unwrap();
    gate.signal(Signal::STOP);
    kill_process(parent, Signal::TERM).unwrap();
    all_end(&[parent]).await;
    gate.signal(Signal::KILL);
    all_end(&ids(&gate)).await;
}
