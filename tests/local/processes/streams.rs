//! What a process reads, and what becomes of its output.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Stdio};

use rustix::process::{Pid, kill_process};

use super::{all_end, script, server};
use crate::support::{BINARY, Call, Signal, Wakegate, command, eventually, metric_sum, pause};

#[tokio::test]
async fn a_server_that_exits_when_its_input_ends_keeps_running() {
    // The second one is slow enough to see its input end once.
    for delay in ["0", "2"] {
        let text = format!(r#"(sleep {delay}; exec "$0" sample) & cat; kill $!; wait"#);
        let gate = Wakegate::start(script(&text)).await;
        let first = gate.get("shop", "/").await.ok();
        pause(1500).await;
        let later = gate.get("shop", "/").await.ok();
        assert_eq!(first.header("x-sample-instance"), later.header("x-sample-instance"));
    }
}

#[tokio::test]
async fn a_start_that_reads_its_input_finds_it_empty_and_no_terminal() {
    let text =
        r#"[ -t 0 ] && exit 1; read -r answer; echo "read <$answer$(cat)>"; exec "$0" sample"#;
    let gate = Wakegate::start(script(text)).await;
    assert_eq!(gate.get("shop", "/").await.ok().header("x-sample-instance"), "shop-v1-1");
    gate.wait_for_line("] read <>").await;
}

#[tokio::test]
async fn an_exit_long_after_the_input_ended_does_not_make_the_next_start_wait_for_input() {
    let gate = Wakegate::start(script(r#"read -r answer; exec "$0" sample"#)).await;
    let first = server(&gate).await;
    pause(2200).await;
    kill_process(first, Signal::TERM).unwrap();
    all_end(&[first]).await;
    eventually("the restart", async || gate.log().find("will be started again")).await;
    assert_ne!(server(&gate).await, first);
}

#[tokio::test]
async fn a_burst_of_output_reaches_a_file_whole() {
    let gate = Wakegate::start(script(r#"seq 60000; exec "$0" sample"#)).await;
    gate.get("shop", "/").await.ok();
    gate.wait_for_line("sample app listening").await;
    assert_eq!(gate.output().lines().take_while(|line| !line.contains("sample")).count(), 60_000);
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[tokio::test]
async fn output_that_nobody_reads_is_dropped_and_blocks_neither_the_process_nor_the_exit() {
    let (reader, writer) = std::io::pipe().unwrap();
    let mut command = command();
    command.args(["run", "--", "sh", "-c", r#"seq 60000; exec "$0" sample"#, BINARY]);
    command.stdout(writer.try_clone().unwrap()).stderr(Stdio::from(writer));
    let mut gate = KilledOnDrop(command.spawn().unwrap());
    drop(command);
    let mut lines = BufReader::new(&reader).lines().map(Result::unwrap);
    let line = lines.find(|line| line.contains("listening http=")).unwrap();
    let [traffic, admin]: [SocketAddr; 2] = ["http=", "admin="].map(|name| {
        line.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    });

    eventually("an answer", async || (Call::get(traffic, "/").await.status == 200).then_some(()))
        .await;
    let metrics = Call::get(admin, "/metrics").await.ok();
    assert!(metric_sum(&metrics.text(), "wakegate_process_output_dropped_total", &[]) > 20_000.0);
    kill_process(Pid::from_child(&gate.0), Signal::TERM).unwrap();
    assert!(eventually("the exit", async || gate.0.try_wait().unwrap()).await.success());
}
