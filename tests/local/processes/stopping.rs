//! The stop signal, the timeout, and what is said of a kill.

use std::fs;

use rustix::process::{Pid, kill_process};

use super::{all_end, script, server};
use crate::support::{self, App, BINARY, Setup, Signal, Wakegate, until};

/// A program that only SIGINT shuts down. It notes each SIGINT in `signals`, goes on printing
/// until the file `release` exists, and then writes `clean`.
const DATABASE: &str = r#"
    "$0" sample &
    trap '' TERM
    trap 'echo INT >>signals' INT
    echo trapped
    until [ -e signals ] && [ -e release ]; do
        [ -e signals ] && echo flushing
        [ -e apps.yaml ] || exit
        sleep 0.05
    done
    touch clean"#;

fn database() -> App {
    script(DATABASE).revision("process.stopSignal", "int").revision("process.stopTimeout", "5m")
}

/// [`DATABASE`] under settings that have it killed.
fn misconfigured() -> App {
    script(DATABASE).revision("process.stopTimeout", "300ms")
}

fn asleep(app: App) -> App {
    app.set("scaling.scaleToZeroAfter", "200ms")
}

async fn awake(manifest: impl std::fmt::Display) -> Wakegate {
    let gate = Wakegate::start(manifest).await;
    gate.get("shop", "/").await.ok();
    gate.wait_for_line("] trapped").await;
    gate
}

async fn appears(gate: &Wakegate, file: &str) {
    until(file, async || gate.path(file).exists()).await;
}

/// Lets a [`DATABASE`] finish once it has printed during its shutdown, and checks that it does.
async fn stops_cleanly(gate: &Wakegate) {
    gate.wait_for_line("] flushing").await;
    fs::write(gate.path("release"), "").unwrap();
    appears(gate, "clean").await;
    assert_eq!(fs::read_to_string(gate.path("signals")).unwrap(), "INT\n");
    assert!(!gate.log().contains("SIGKILL"), "{}", gate.log());
}

/// Rewrites the manifest, and waits until wakegate has applied it.
async fn edit(gate: &Wakegate, shop: App) {
    gate.rewrite(format!("{shop}{}", App::sample("marker", &[])));
    until("the edit", async || gate.get("marker", "/").await.status == 200).await;
}

async fn warnings_once_asleep(gate: &Wakegate) -> Vec<String> {
    gate.wait_for("shop", |shop| shop.desired == 0 && shop.pods.is_empty()).await.warnings
}

#[tokio::test]
async fn a_sleep_uses_the_stop_signal_and_a_clean_one_warns_of_nothing() {
    let gate = awake(database()).await;
    gate.rewrite(asleep(database()));
    stops_cleanly(&gate).await;
    assert_eq!(warnings_once_asleep(&gate).await, [""; 0]);
    assert!(!gate.log().contains("SIGKILL"));
}

#[tokio::test]
async fn an_edit_or_a_removal_uses_the_stop_signal() {
    // The new signal is meant for the new program, and must not reach the old one.
    let replaced = App::sample("shop", &[]).revision("process.stopSignal", "SIGHUP");
    for next in [replaced, App::sample("other", &[])] {
        let gate = awake(database()).await;
        gate.rewrite(next);
        stops_cleanly(&gate).await;
    }
}

#[tokio::test]
async fn the_stop_signal_is_used_however_wakegate_ends() {
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::KILL] {
        let mut gate = awake(database()).await;
        let id = server(&gate).await;
        gate.signal(signal);
        stops_cleanly(&gate).await;
        gate.exit().await;
        all_end(&[id]).await;
    }
}

#[tokio::test]
async fn a_second_signal_ends_wakegate_and_lets_the_program_finish() {
    let mut gate = awake(database()).await;
    gate.signal(Signal::TERM);
    appears(&gate, "signals").await;
    gate.signal(Signal::TERM);
    assert_eq!(gate.exit().await.code(), Some(1));
    // The watchdog relays the output to standard error. This many lines take over a second.
    until("the shutdown to go on", async || gate.log().matches("] flushing").count() > 30).await;
    stops_cleanly(&gate).await;
}

#[tokio::test]
async fn the_watchdog_logs_a_kill() {
    let mut gate = awake(misconfigured()).await;
    gate.signal(Signal::KILL);
    let line = gate.wait_for_line("SIGKILL").await;
    assert!(line.contains("shop-v1-1") && line.contains("300ms after SIGTERM"), "{line}");
}

#[tokio::test]
async fn the_watchdog_uses_the_stop_signal_when_wakegates_binary_has_been_removed() {
    // The wakegate under test is a process of another, so that it can run from a copy.
    let text = r#"cp "$0" copy
        ./copy run -f inner.yaml --listen 127.0.0.1:0 --admin 127.0.0.1:0 &
        echo $! >id
        exec "$0" sample"#;
    let inner = database().revision("process.stopTimeout", "30s").set("scaling.minScale", 1);
    let setup = Setup::manifest(script(text)).file("inner.yaml", inner.to_string());
    let gate = setup.start().await;
    gate.get("shop", "/").await.ok();
    gate.wait_for_line("] trapped").await;
    fs::remove_file(gate.path("copy")).unwrap();
    let id = fs::read_to_string(gate.path("id")).unwrap().trim().parse().unwrap();
    kill_process(Pid::from_raw(id).unwrap(), Signal::KILL).unwrap();
    stops_cleanly(&gate).await;
}

#[tokio::test]
async fn a_kill_is_logged_and_warned_of_until_a_stop_is_clean() {
    let gate = awake(misconfigured()).await;
    gate.rewrite(asleep(misconfigured()));
    let warnings = warnings_once_asleep(&gate).await;
    let [warning] = &warnings[..] else { panic!("{warnings:?}") };
    for part in ["SIGKILL", "300ms after SIGTERM", "stopSignal", "stopTimeout"] {
        assert!(warning.contains(part), "{warning}");
    }
    assert!(gate.log().contains(warning));
    let status = support::command().args(["status", "--admin", &gate.admin.to_string()]).output();
    assert!(String::from_utf8(status.unwrap().stdout).unwrap().contains(warning));

    // Neither an edit that replaces the process nor a wake shows that the next stop will be clean.
    let mended = database().revision("process.env.MODE", "new");
    edit(&gate, mended.clone()).await;
    gate.get("shop", "/").await.ok();
    until("the trap", async || gate.output().matches("] trapped").count() == 2).await;
    assert_eq!(gate.revision("shop").await.warnings, warnings);

    fs::write(gate.path("release"), "").unwrap();
    gate.rewrite(asleep(mended));
    assert_eq!(warnings_once_asleep(&gate).await, [""; 0]);
}

#[tokio::test]
async fn a_kill_of_the_process_from_before_an_edit_is_warned_of() {
    let gate = awake(misconfigured()).await;
    gate.rewrite(App::sample("shop", &[]));
    gate.wait_for("shop", |shop| shop.warnings.iter().any(|w| w.contains("SIGKILL"))).await;
}

#[tokio::test]
async fn an_edit_of_the_stop_settings_applies_to_the_running_process() {
    for signal in [Signal::TERM, Signal::KILL] {
        let mut gate = awake(misconfigured()).await;
        let id = server(&gate).await;
        edit(&gate, database()).await;
        assert_eq!(server(&gate).await, id);
        gate.signal(signal);
        stops_cleanly(&gate).await;
    }
}

#[tokio::test]
async fn an_edit_that_also_restarts_the_program_stops_it_the_new_way() {
    let gate = awake(misconfigured()).await;
    gate.rewrite(database().revision("process.env.MODE", "new"));
    stops_cleanly(&gate).await;
}

#[tokio::test]
async fn the_signal_reaches_a_program_behind_a_wrapper_or_in_a_group_of_its_own() {
    let mut wrappers = vec![r#"sh -c "$1" "$0"; true"#];
    if cfg!(target_os = "linux") {
        wrappers.push(r#"exec setsid sh -c "$1" "$0""#);
    }
    for wrapper in wrappers {
        let app = database().revision("process.command", ["sh", "-c", wrapper, BINARY, DATABASE]);
        let gate = awake(app.clone()).await;
        gate.rewrite(asleep(app));
        stops_cleanly(&gate).await;
        assert_eq!(warnings_once_asleep(&gate).await, [""; 0]);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_background_job_that_ignores_the_signal_gets_sigterm_once_its_parent_has_ended() {
    let job = r#"(trap 'ls clean >terminated; exit' TERM; sleep 600 & echo job; wait) &"#;
    let app = database().revision("process.command.2", format!("{job}{DATABASE}"));
    let gate = awake(app.clone()).await;
    gate.wait_for_line("] job").await;
    gate.rewrite(asleep(app));
    stops_cleanly(&gate).await;
    assert_eq!(warnings_once_asleep(&gate).await, [""; 0]);
    assert_eq!(fs::read_to_string(gate.path("terminated")).unwrap(), "clean\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_child_that_writes_its_output_elsewhere_has_time_to_finish() {
    let text = r#"(
        trap 'touch stopping; until [ -e release ]; do sleep 0.05; done; touch clean; exit' TERM
        "$0" sample & wait) >log 2>&1 & wait"#;
    let gate = Wakegate::start(asleep(script(text).revision("process.stopTimeout", "5m"))).await;
    gate.get("shop", "/").await.ok();
    appears(&gate, "stopping").await;
    fs::write(gate.path("release"), "").unwrap();
    assert_eq!(warnings_once_asleep(&gate).await, [""; 0]);
    assert!(gate.path("clean").exists());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_killed_child_is_named_although_the_program_stopped() {
    let text = r#"trap '' TERM; sleep 600 >/dev/null 2>&1 & trap - TERM; exec "$0" sample"#;
    let gate = Wakegate::start(asleep(script(text).revision("process.stopTimeout", "3s"))).await;
    gate.get("shop", "/").await.ok();
    assert!(warnings_once_asleep(&gate).await[0].starts_with("`sleep` was still running"));
}
