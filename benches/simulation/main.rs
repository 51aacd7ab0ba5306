//! The real gate and scaler in virtual time, against Knative's plain rules. Prints the table in
//! docs/scaling.md.

mod model;

use model::{Outcome, Plain, Reconciled, SEEDS, loads};

fn main() {
    println!("Totals of {SEEDS} seeds, as wakegate / Knative's rules.\n");
    println!("| Load | Requests | Pod-seconds | Mean wait, ms | Requests broken |");
    println!("|---|--:|--:|--:|--:|");
    for (name, load) in loads::ALL {
        let (ours, theirs) = (Outcome::of::<Reconciled>(load), Outcome::of::<Plain>(load));
        println!(
            "| {name} | {} | {:.0} / {:.0} | {:.0} / {:.0} | {} / {} |",
            ours.requests,
            ours.pod_seconds,
            theirs.pod_seconds,
            ours.mean_wait() * 1e3,
            theirs.mean_wait() * 1e3,
            ours.broken,
            theirs.broken,
        );
    }
}
