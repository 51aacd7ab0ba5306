//! Repeats a pod's probes until their result changes.

use std::net::IpAddr;
use std::time::Duration;

use super::interval::ProbeInterval;
use crate::upstream::probe::{Probe, ProbeError};

/// A ready pod is probed this often.
const PERIOD: Duration = Duration::from_secs(1);

/// A busy pod may miss a probe, so it is unready only after this many in a row get no response.
const FAILURE_THRESHOLD: u32 = 3;

/// Ends once every probe passes.
pub async fn until_passing(ip: IpAddr, probes: &[Probe]) {
    let (mut interval, probes) = (ProbeInterval::new(), &mut probes.to_vec());
    while check_all(ip, probes).await.is_err() {
        interval.pause().await;
    }
}

/// Ends once a pod that has passed says that it is not ready, or has stopped answering.
pub async fn until_failing(ip: IpAddr, probes: &[Probe]) -> ProbeError {
    let (mut failures, probes) = (0, &mut probes.to_vec());
    loop {
        tokio::time::sleep(PERIOD).await;
        match check_all(ip, probes).await {
            Ok(()) => failures = 0,
            Err(error) if error.is_response() || failures + 1 == FAILURE_THRESHOLD => return error,
            Err(_) => failures += 1,
        }
    }
}

async fn check_all(ip: IpAddr, probes: &mut [Probe]) -> Result<(), ProbeError> {
    for probe in probes {
        probe.check(ip).await?;
    }
    Ok(())
}
