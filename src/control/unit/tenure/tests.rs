use super::*;
use crate::app::PodLoad;

fn shares(count: u32) -> Shares {
    vec![(PodId("pod".into()), count)]
}

/// One step of a holder with one pod. Gives its gate's part, and the held and in flight reported.
fn step(tenure: &Tenure, granted: u32, (held, in_flight): (u32, u32)) -> (u32, (u32, u32)) {
    let granted = shares(granted);
    let part = tenure.part_of(&granted).unwrap_or(granted.clone());
    let pods = vec![PodLoad { id: granted[0].0.clone(), in_flight, refused: false }];
    let load = Load { held, in_flight, pods, ..Load::default() };
    let told = tenure.report(load, &part, Some(&granted));
    (part.iter().map(|(_, share)| share).sum(), (told.held, told.pods[0].in_flight))
}

fn begin(succession: &Rc<Succession>) -> Tenure {
    Tenure::begin(succession.clone(), Rc::new(|| ()))
}

#[test]
fn the_leader_hears_of_an_earlier_holders_requests_and_of_the_slots_it_still_has() {
    let succession = Rc::default();
    let first = begin(&succession);
    assert_eq!(step(&first, 3, (0, 1)), (3, (0, 1)));
    let heir = begin(&succession);
    assert_eq!(step(&heir, 3, (0, 0)), (0, (0, 3)));
    assert_eq!(step(&first, 9, (0, 1)).0, 0);
    assert_eq!(step(&heir, 3, (0, 0)), (2, (0, 1)));
    drop(first);
    assert_eq!(step(&heir, 3, (0, 2)), (3, (0, 2)));
}

#[test]
fn requests_held_by_an_earlier_holder_go_first_and_only_on_this_replicas_shares() {
    let succession = Rc::default();
    let (first, heir) = (begin(&succession), begin(&succession));
    assert_eq!(step(&first, 9, (5, 0)).0, 0);
    assert_eq!(step(&heir, 2, (1, 1)), (0, (6, 1)));
    assert_eq!(step(&first, 9, (4, 1)).0, 1);

    // A permit that the leader recalls is reported as taken until the borrower has let go of it.
    assert_eq!(step(&heir, 0, (1, 0)), (0, (5, 1)));
    assert_eq!(step(&first, 9, (4, 0)).0, 0);
    assert_eq!(step(&heir, 0, (1, 0)), (0, (5, 0)));

    step(&heir, 2, (1, 0));
    assert_eq!(step(&first, 9, (0, 1)).0, 2);
    assert_eq!(step(&heir, 2, (1, 0)).0, 0);
    assert_eq!(step(&first, 9, (0, 1)).0, 0);
    assert_eq!(step(&heir, 2, (1, 0)).0, 1);
}

#[test]
fn an_heir_with_no_limit_leaves_an_earlier_holder_its_own() {
    let succession = Rc::default();
    let (first, heir) = (begin(&succession), begin(&succession));
    heir.report(Load::default(), &[], None);
    assert_eq!(step(&first, 4, (5, 0)).0, 4);
}
