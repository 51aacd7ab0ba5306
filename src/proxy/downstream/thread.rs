//! Starts a traffic thread, and runs the commands that it is sent.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::task::spawn_local;

use super::accept;
use super::shared::{Command, Inbox, Shared};
use super::worker::Worker;
use crate::panics::OnPanic;

pub fn spawn_thread(index: usize, shared: Arc<Shared>, inbox: Inbox) -> io::Result<()> {
    let (started, outcome) = std::sync::mpsc::channel();
    std::thread::Builder::new().name(format!("traffic-{index}")).spawn(move || {
        let mut builder = Builder::new_current_thread();
        // Sockets are polled when no task is ready, or after this many tasks. Longer runs put more
        // frames in each HTTP/2 write.
        match builder.event_interval(512).enable_all().build_local(LocalOptions::default()) {
            Ok(runtime) => {
                _ = started.send(Ok(()));
                drive(runtime, run(Worker::new(index, shared), inbox));
            }
            Err(error) => _ = started.send(Err(error)),
        }
    })?;
    outcome.recv().map_err(io::Error::other)?
}

/// Nearly every task of a traffic thread serves one connection or stream, so a panic is contained
/// by default, at no cost to them. The few tasks that all connections depend on opt out.
#[expect(clippy::panic, reason = "it passes on a panic that has already happened")]
fn drive(runtime: LocalRuntime, main: impl Future<Output = ()>) {
    let run = AssertUnwindSafe(move || runtime.block_on(OnPanic::Exit.within(main)));
    if OnPanic::Contain.during(|| catch_unwind(run)).is_err() {
        panic!("the runtime of a traffic thread has failed");
    }
}

fn spawn_essential(task: impl Future<Output = ()> + 'static) {
    spawn_local(OnPanic::Exit.within(task));
}

async fn run(worker: Rc<Worker>, mut inbox: Inbox) {
    spawn_essential(worker.clone().expire_pool());
    while let Some(command) = inbox.recv().await {
        match command {
            Command::Listen(listener, close, open) => {
                spawn_essential(accept::run(listener, close, open, worker.clone()));
            }
            Command::Serve(stream, accepted) => {
                if let Ok(stream) = TcpStream::from_std(stream) {
                    worker.serve(stream, accepted);
                }
            }
            Command::Shed => worker.shed(),
            Command::DrainListener(routes) => worker.drain_listener(&routes),
            Command::SetMode(mode) => worker.set_mode(mode),
            Command::Ping(pong) => _ = pong.send(()),
            Command::Stop => break,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::panics::{self, EXIT_CODE, child};

    fn on_traffic_thread(main: impl Future<Output = ()>) {
        panics::install(|message| eprintln!("{message}"));
        drive(LocalRuntime::new().unwrap(), main);
    }

    #[test]
    fn a_panic_in_the_threads_own_loop_ends_the_process() {
        let exited = child::run(|| on_traffic_thread(async { panic!("in the loop") }));
        assert!(exited.code == Some(EXIT_CODE) && exited.log.contains("in the loop"));
    }

    #[test]
    fn a_panic_in_an_essential_task_ends_the_process_and_one_in_any_other_does_not() {
        let exited = child::run(|| {
            on_traffic_thread(async {
                spawn_local(async { panic!("in a connection") }).await.unwrap_err();
                spawn_essential(async { panic!("in a listener") });
                std::future::pending().await
            });
        });
        assert!(exited.code == Some(EXIT_CODE) && exited.log.contains("in a listener"));
    }
}
