//! The desired scale: its floors, and when it is zero.

use wakegate::app::Removal;
use wakegate::autoscaler::Event;

use crate::rig::{NONE, Rig};

#[test]
fn a_revision_found_at_zero_stays_there_without_a_timer() {
    let mut rig = Rig::deployment("{}", 0);
    rig.step();
    assert_eq!((rig.plan.desired, rig.plan.next, rig.scales()), (0, None, vec![]));
}

#[test]
fn min_scale_needs_no_data_and_is_restored_at_once() {
    let mut rig = Rig::deployment("minScale: 1", 0);
    rig.step();
    assert_eq!(rig.scales(), [1]);
    rig.start(0..1);
    rig.pass(1000.0);
    assert_eq!(rig.plan.explanation.to_string(), "1 pod: minScale; load 0 of target 70");
    rig.workload.scale = Some(0);
    rig.step();
    assert_eq!(rig.scales(), [1, 1]);
}

#[test]
fn the_activation_scale_goes_straight_to_zero() {
    let mut rig = Rig::deployment("{activationScale: 2, initialScale: 2}", 0);
    rig.pass(5.0);
    rig.start(0..2);
    rig.pass(89.9);
    assert_eq!(rig.plan.explanation.to_string(), "2 pods: activationScale; load 0 of target 70");
    rig.pass(0.2);
    assert_eq!((rig.scales(), rig.plan.next), (vec![2, 0], None));
    assert_eq!(rig.events, [Event::Slept]);
}

#[test]
fn the_initial_scale_is_reached_once_for_each_template() {
    let mut rig = Rig::deployment("{initialScale: 3, scaleToZeroAfter: 1s}", 0);
    rig.pass(100.0);
    rig.says("0 of 3 ready: initialScale");
    rig.start(0..3);
    rig.pass(100.0);
    rig.delete(&[0, 1, 2]);
    assert_eq!(rig.scales(), [3, 0]);
    rig.template = 1;
    rig.step();
    assert_eq!(rig.scales(), [3, 0, 3]);
}

#[test]
fn an_idle_time_below_a_second_is_kept_to() {
    let mut rig = Rig::deployment("scaleToZeroAfter: 150ms", 1);
    rig.pass(0.149);
    assert_eq!(rig.scales(), NONE);
    rig.pass(0.001);
    assert_eq!(rig.scales(), [0]);
}

#[test]
fn a_short_idle_time_counts_from_a_request_that_ends_unannounced() {
    let mut rig = Rig::deployment("scaleToZeroAfter: 150ms", 1);
    rig.busy(&[1]);
    rig.step();
    assert_eq!(rig.plan.next, Some(rig.now + rig.scaling.scale_to_zero_after));
}

#[test]
fn a_scale_set_from_outside_lasts_for_the_idle_time() {
    let mut rig = Rig::deployment("scaleToZeroAfter: 30s", 0);
    rig.pass(500.0);
    rig.workload.scale = Some(2);
    rig.start(0..2);
    rig.pass(29.9);
    assert_eq!(rig.scales(), NONE);
    rig.pass(0.2);
    assert_eq!(rig.scales(), [0]);
}

#[test]
fn a_scale_found_at_start_is_bounded_at_once_and_otherwise_kept_for_a_window() {
    let mut rig = Rig::deployment("maxScale: 4", 6);
    rig.step();
    assert_eq!(rig.scales(), [4]);
    rig.delete(&[4, 5]);
    rig.pass(60.0);
    assert_eq!(rig.scales(), [4]);
    rig.pass(2.0);
    assert_eq!(rig.scales(), [4, 2]);
}

#[test]
fn long_requests_after_a_burst_keep_their_pods() {
    let mut rig = Rig::deployment("target: 1", 0);
    rig.load.held = 7;
    rig.pass(2.0);
    rig.start(0..7);
    rig.load.held = 0;
    rig.pass(45.0);
    rig.busy(&[1; 5]);
    rig.pass(20.0);
    assert_eq!((rig.scales(), rig.victims()), (vec![7, 5], vec![5, 6]));
    rig.says("5 pods: needed for 5 open requests");
}

#[test]
fn requests_held_at_a_hard_limit_count_from_the_next_sample() {
    let mut rig = Rig::deployment("{concurrencyLimit: 1, window: 10s}", 1);
    rig.busy(&[1]);
    rig.pass(1.0);
    rig.load.held = 3;
    rig.pass(1.0);
    assert_eq!(rig.scales(), [4]);
}

#[test]
fn fixed_endpoints_are_never_scaled() {
    let mut rig = Rig::new("minScale: 5", Removal::Fixed, 2);
    rig.pass(1000.0);
    assert_eq!((rig.plan.desired, rig.plan.next, rig.scales()), (2, None, vec![]));
    rig.says("2 fixed endpoints, never scaled");
}

#[test]
fn a_retiring_revision_serves_what_it_has_and_then_goes() {
    let mut rig = Rig::deployment("minScale: 2", 2);
    (rig.retiring, rig.load.held) = (true, 1);
    rig.busy(&[1, 1]);
    rig.pass(5.0);
    assert_eq!(rig.draining(), NONE);
    rig.load.held = 0;
    rig.busy(&[1, 0]);
    rig.pass(5.0);
    assert_eq!((rig.draining(), rig.scales(), rig.plan.retired), (vec![0, 1], vec![], false));
    rig.busy(&[]);
    rig.step();
    assert_eq!((rig.scales(), rig.plan.retired), (vec![0], true));
}

#[test]
fn requests_that_wait_long_for_a_slot_get_pods_before_the_average_has_caught_up() {
    let mut rig = Rig::deployment("{concurrencyLimit: 1, minScale: 3}", 3);
    rig.pass(100.0);
    rig.busy(&[1, 1, 1]);
    rig.load.held = 2;
    rig.pass(0.5);
    assert_eq!(rig.scales(), NONE);
    rig.load.oldest_wait = std::time::Duration::from_secs(1);
    rig.pass(10.0);
    assert_eq!(rig.scales(), [5]);
}

#[test]
fn requests_that_may_not_wake_get_pods_only_when_another_waits_with_them() {
    let mut rig = Rig::deployment("{concurrencyLimit: 1, minScale: 3}", 3);
    rig.pass(100.0);
    rig.busy(&[1, 1, 1]);
    (rig.load.held, rig.load.passive) = (2, 5);
    rig.load.oldest_wait = std::time::Duration::from_secs(1);
    rig.step();
    assert_eq!(rig.scales(), NONE);
    rig.load.passive = 4;
    rig.step();
    assert_eq!(rig.scales(), [5]);
}
