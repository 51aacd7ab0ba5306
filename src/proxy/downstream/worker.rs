//! A traffic thread.

use std::cell::{Cell, RefCell};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use slab::Slab;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::sync::Notify;
use tokio::task::spawn_local;

use super::socket;
use super::workers::{Command, Inbox, Mode, Peer, Shared, Thread};
use crate::panics::OnPanic;
use crate::proxy::request::context::DownstreamConnection;
use crate::proxy::request::log_limiter::LogLimiter;
use crate::proxy::request::replay_body::ReplayReader;
use crate::upstream::Pool;

/// An unused connection to a pod is closed after one to two of these.
const POOL_IDLE: Duration = Duration::from_secs(5);
/// A connection that has had no request for this long may be shed.
const SHEDDABLE: Duration = Duration::from_secs(1);
/// Shedding looks at every connection, so it is not done more often than this.
const SHED_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Worker {
    pub shared: Arc<Shared>,
    pub pool: Pool<ReplayReader>,
    pub cancellation_lines: LogLimiter,
    pub failure_lines: LogLimiter,
    index: usize,
    last_shed: Cell<Option<Instant>>,
    mode: Cell<Mode>,
    mode_changed: Notify,
    clients: RefCell<Slab<Weak<DownstreamConnection>>>,
}

pub(crate) fn spawn(index: usize, shared: Arc<Shared>, inbox: Inbox) -> io::Result<()> {
    let (started, outcome) = std::sync::mpsc::channel();
    std::thread::Builder::new().name(format!("traffic-{index}")).spawn(move || {
        let mut builder = Builder::new_current_thread();
        // Sockets are checked when the tasks run out, or after this many. Longer runs put more
        // frames in each HTTP/2 write.
        match builder.event_interval(512).enable_all().build_local(LocalOptions::default()) {
            Ok(runtime) => {
                _ = started.send(Ok(()));
                drive(runtime, Worker::new(index, shared).run(inbox));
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

impl Worker {
    fn new(index: usize, shared: Arc<Shared>) -> Rc<Self> {
        Rc::new(Self {
            pool: Pool::new(shared.descriptors.clone()),
            shared,
            cancellation_lines: LogLimiter::default(),
            failure_lines: LogLimiter::default(),
            index,
            last_shed: Cell::new(None),
            mode: Cell::new(Mode::Serving),
            mode_changed: Notify::new(),
            clients: RefCell::default(),
        })
    }

    async fn run(self: Rc<Self>, mut inbox: Inbox) {
        spawn_essential(self.clone().expire_pool());
        while let Some(command) = inbox.recv().await {
            match command {
                Command::Listen(listener) => spawn_essential(listener.run(self.clone())),
                Command::Serve(stream, peer) => match TcpStream::from_std(stream) {
                    Ok(stream) => self.serve(stream, peer),
                    Err(_) => self.uncount(),
                },
                Command::Shed => self.shed(),
                Command::Dismiss(private) => {
                    let clients = self.clients().into_iter();
                    clients
                        .filter(|client| client.came_by(&private))
                        .for_each(|c| c.ask_to_leave());
                }
                Command::Enter(mode) => {
                    self.mode.set(mode);
                    self.mode_changed.notify_waiters();
                    self.clients().iter().for_each(|client| client.wake());
                }
                Command::Ping(pong) => _ = pong.send(()),
                Command::Stop => break,
            }
        }
    }

    /// Hands a new connection to the thread that has the fewest.
    pub fn dispatch(self: &Rc<Self>, stream: TcpStream, peer: Peer) {
        let count = |thread: &Thread| thread.connections.load(Relaxed);
        let own = &self.shared.threads[self.index];
        let emptiest = self.shared.threads.iter().min_by_key(|thread| count(thread));
        match emptiest.filter(|thread| count(thread) < count(own)) {
            Some(thread) => {
                if let Ok(stream) = stream.into_std() {
                    thread.connections.fetch_add(1, Relaxed);
                    thread.send(Command::Serve(stream, peer));
                }
            }
            None => {
                own.connections.fetch_add(1, Relaxed);
                self.serve(stream, peer);
            }
        }
    }

    fn serve(self: &Rc<Self>, stream: TcpStream, peer: Peer) {
        spawn_local(socket::serve(DownstreamConnection::new(self.clone(), peer), stream));
    }

    async fn expire_pool(self: Rc<Self>) {
        loop {
            let cutoff = Instant::now();
            tokio::time::sleep(POOL_IDLE).await;
            self.pool.expire(cutoff);
        }
    }

    pub fn mode(&self) -> Mode {
        self.mode.get()
    }

    pub async fn reaches(&self, mode: Mode) {
        while self.mode() != mode {
            self.mode_changed.notified().await;
        }
    }

    pub fn add_client(&self, client: Weak<DownstreamConnection>) -> usize {
        self.clients.borrow_mut().insert(client)
    }

    pub fn remove_client(&self, key: usize) {
        self.clients.borrow_mut().remove(key);
        self.uncount();
    }

    fn uncount(&self) {
        self.shared.threads[self.index].connections.fetch_sub(1, Relaxed);
    }

    fn clients(&self) -> Vec<Rc<DownstreamConnection>> {
        self.clients.borrow().iter().filter_map(|(_, client)| client.upgrade()).collect()
    }

    pub fn ask_all_to_shed(&self) {
        if self.last_shed.get().is_none_or(|last| last.elapsed() >= SHED_INTERVAL) {
            self.last_shed.set(Some(Instant::now()));
            self.shared.tell_all(|| Command::Shed);
        }
    }

    /// Closes unused connections, the longest unused first. No request is cut.
    fn shed(&self) {
        let (now, clients) = (Instant::now(), self.clients());
        self.pool.expire(now);
        let mut unused: Vec<_> = clients
            .iter()
            .filter_map(|client| Some((client.vacant_since()?, client)))
            .filter(|(since, _)| now - *since >= SHEDDABLE)
            .collect();
        unused.sort_unstable_by_key(|(since, _)| *since);
        unused.iter().take(clients.len().div_ceil(8)).for_each(|(_, client)| client.ask_to_leave());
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
