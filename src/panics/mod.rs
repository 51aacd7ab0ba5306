//! What a panic does to the process.
//!
//! tokio catches a task's panic and carries on, which would leave a wakegate that looks healthy and
//! wakes nothing. So a panic ends the process, unless it happens in code that is marked as serving
//! a single connection.

#[cfg(test)]
pub mod child;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::cell::Cell;
use std::future::poll_fn;
use std::panic::PanicHookInfo;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

/// The code with which any Rust program exits when its main thread panics.
pub const EXIT_CODE: i32 = 101;

thread_local! {
    static POLICY: Cell<OnPanic> = const { Cell::new(OnPanic::Exit) };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnPanic {
    Exit,
    /// The panic is logged and counted, and unwinding drops what the task held.
    Contain,
}

impl OnPanic {
    /// Runs `work` under this policy, which covers the tasks of a runtime that `work` drives.
    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(OnPanic);
        impl Drop for Restore {
            fn drop(&mut self) {
                POLICY.set(self.0);
            }
        }
        let _outer = Restore(POLICY.replace(self));
        work()
    }

    /// Runs `future` under this policy, which does not cover the tasks that it spawns.
    pub async fn within<T>(self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        poll_fn(|cx| self.during(|| future.as_mut().poll(cx))).await
    }
}

/// Sets the process's panic hook. `log_fatal` must have written its message when it returns,
/// because the process exits then. Local processes are ended by their watchdogs.
pub fn install(log_fatal: impl Fn(String) + Send + Sync + 'static) {
    let contained = metrics::counter!("wakegate_connection_panics_total");
    let exiting = AtomicBool::new(false);
    std::panic::set_hook(Box::new(move |panic| {
        let message = describe(panic);
        if POLICY.get() == OnPanic::Contain {
            contained.increment(1);
            tracing::error!("a connection was ended by a bug in wakegate: {message}");
        } else if exiting.swap(true, Relaxed) {
            // Exiting now could lose the message of the first panic, which is the likely cause.
            loop {
                thread::park();
            }
        } else {
            log_fatal(format!("exiting, since wakegate cannot go on: {message}"));
            std::process::exit(EXIT_CODE);
        }
    }));
}

fn describe(panic: &PanicHookInfo<'_>) -> String {
    let thread = thread::current();
    let name = thread.name().unwrap_or("unnamed");
    let location = panic.location().map(|location| format!(" at {location}")).unwrap_or_default();
    let cause = panic.payload_as_str().unwrap_or("no message");
    let mut message = format!("thread {name} panicked{location}: {cause}");
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        message += &format!("\n{backtrace}");
    }
    message
}
