//! Whether the traffic threads, the control loop and the background tasks still make progress.
//!
//! They are checked only when a probe comes, so an idle wakegate that nobody probes does no work.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tracing::{error, info};

use crate::deadlines;
use crate::proxy::Handle;
use crate::status::Heartbeat;

const SECOND: Duration = Duration::from_secs(1);
/// A traffic thread that takes longer than this to respond counts as stuck.
const TRAFFIC_SECONDS: u32 = 5;
/// The control loop gets this long. It is below the timeout of the chart's liveness probe, so that
/// the kubelet's event gives the reason.
const CONTROL_SECONDS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0} is stuck")]
pub struct Stuck(&'static str);

/// The health of the control loop and the background tasks.
pub struct ControlHealth {
    probed: Notify,
    result: watch::Sender<Result<(), Stuck>>,
}

impl Default for ControlHealth {
    fn default() -> Self {
        Self { probed: Notify::new(), result: watch::Sender::new(Ok(())) }
    }
}

impl ControlHealth {
    /// Runs one check at a time, which all probes share. A check continues after its probe times out.
    pub async fn monitor(&self, heartbeat: &Heartbeat) {
        loop {
            self.probed.notified().await;
            let mut progress = pin!(async {
                heartbeat.next().await;
                while deadlines::overdue().is_some() {
                    sleep(SECOND).await;
                }
            });
            if !ends_within(CONTROL_SECONDS, &mut progress).await {
                let stuck = Stuck(deadlines::overdue().unwrap_or("the control loop"));
                error!("{stuck}; /healthz and /readyz fail until it goes on");
                self.result.send_modify(|result| *result = Err(stuck));
                progress.await;
                info!("{} is no longer stuck", stuck.0);
            }
            self.result.send_modify(|result| *result = Ok(()));
        }
    }

    /// Starts a check and returns the result of the last one, so a busy loop delays no probe.
    pub fn latest(&self) -> Result<(), Stuck> {
        self.probed.notify_one();
        *self.result.borrow()
    }

    /// Waits for the result of a check, unless one has already failed.
    pub async fn check(&self) -> Result<(), Stuck> {
        let mut result = self.result.subscribe();
        self.latest()?;
        let _the_sender_is_ours = result.changed().await;
        *result.borrow()
    }
}

pub async fn check_traffic(proxy: &Handle) -> Result<(), Stuck> {
    if ends_within(TRAFFIC_SECONDS, proxy.responsive()).await {
        Ok(())
    } else {
        Err(Stuck("a traffic thread"))
    }
}

/// A timeout that counts one second at a time, so that a freeze of the whole process, as in a
/// paused container, uses up only one of them.
async fn ends_within(seconds: u32, future: impl Future<Output = ()>) -> bool {
    let mut future = pin!(future);
    for _ in 0..seconds {
        if timeout(SECOND, &mut future).await.is_ok() {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::task::yield_now;

    use super::*;

    fn monitored() -> (Arc<ControlHealth>, Arc<Heartbeat>) {
        let both = <(Arc<ControlHealth>, Arc<Heartbeat>)>::default();
        let (health, heartbeat) = both.clone();
        tokio::spawn(async move { health.monitor(&heartbeat).await });
        both
    }

    #[tokio::test(start_paused = true)]
    async fn a_loop_that_no_longer_turns_is_stuck_until_it_turns_again() {
        let (health, heartbeat) = monitored();
        assert_eq!(health.check().await, Err(Stuck("the control loop")));
        assert_eq!(health.latest(), Err(Stuck("the control loop")));
        heartbeat.beat();
        yield_now().await;
        assert_eq!(health.latest(), Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_freeze_of_the_whole_process_is_not_taken_for_a_stuck_loop() {
        let (health, heartbeat) = monitored();
        let frozen_loop = async {
            heartbeat.requested().await;
            tokio::time::advance(SECOND * 3600).await;
            sleep(SECOND * 2).await;
            heartbeat.beat();
        };
        assert_eq!(tokio::join!(health.check(), frozen_loop).0, Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_loop_that_has_ended_on_purpose_is_not_stuck() {
        let (health, heartbeat) = monitored();
        heartbeat.end();
        assert_eq!(health.check().await, Ok(()));
    }
}
