//! Repeats a pod's probes until their result changes.

use std::net::IpAddr;
use std::time::Duration;

use super::pace::Pace;
use crate::upstream::probe::{Probe, ProbeError};

/// How often a ready pod is asked whether it still is.
const PERIOD: Duration = Duration::from_secs(1);

/// A busy pod may miss a probe, so silence counts only this many times in a row.
const SILENCES: u32 = 3;

/// Ends once every probe passes.
pub async fn until_passing(ip: IpAddr, probes: &[Probe]) {
    let mut pace = Pace::new();
    while check_all(ip, probes).await.is_err() {
        pace.pause().await;
    }
}

/// Ends once a pod that has passed says that it is not ready, or has stopped answering.
pub async fn until_failing(ip: IpAddr, probes: &[Probe]) -> ProbeError {
    let mut silences = 0;
    loop {
        tokio::time::sleep(PERIOD).await;
        match check_all(ip, probes).await {
            Ok(()) => silences = 0,
            Err(error) if error.is_response() || silences + 1 == SILENCES => return error,
            Err(_) => silences += 1,
        }
    }
}

async fn check_all(ip: IpAddr, probes: &[Probe]) -> Result<(), ProbeError> {
    for probe in probes {
        probe.check(ip).await?;
    }
    Ok(())
}
