//! Finds the backends that one revision has had. The one from before an edit lives on while its
//! processes drain and stop.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};

use super::Shared;
use crate::app::RevisionId;

thread_local! {
    static VERSIONS: RefCell<HashMap<RevisionId, Vec<Weak<Shared>>>> = RefCell::default();
}

pub fn add(shared: &Rc<Shared>) {
    VERSIONS.with_borrow_mut(|all| {
        all.entry(shared.id.clone()).or_default().push(Rc::downgrade(shared));
    });
}

pub fn of(id: &RevisionId) -> Vec<Rc<Shared>> {
    VERSIONS
        .with_borrow(|all| all.get(id).into_iter().flatten().filter_map(Weak::upgrade).collect())
}

pub fn forget_dropped(id: &RevisionId) {
    // A backend can be dropped as its thread ends, when the table has already gone.
    let _ = VERSIONS.try_with(|all| {
        let mut all = all.borrow_mut();
        let Some(versions) = all.get_mut(id) else { return };
        versions.retain(|version| version.strong_count() > 0);
        if versions.is_empty() {
            all.remove(id);
        }
    });
}
