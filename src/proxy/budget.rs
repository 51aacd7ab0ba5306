//! A total that all Apps draw on, shared fairly by namespace and then by App.
//!
//! Anyone may use what is free. When nothing is, the largest user gives way: its newest claim is
//! revoked, or, if it is the one asking, it is refused.

use std::collections::{BTreeMap, HashMap};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use crate::app::AppId;
use crate::sync::lock;

pub struct Budget {
    total: u64,
    ledger: Mutex<Ledger>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Full;

/// What one user has in all, and its parts by name.
#[derive(Default)]
struct Account<Parts> {
    used: u64,
    parts: Parts,
}

type AppAccount = Account<BTreeMap<u64, Entry>>;
type NamespaceAccount = Account<HashMap<Arc<str>, AppAccount>>;

#[derive(Default)]
struct Ledger {
    all: Account<HashMap<Arc<str>, NamespaceAccount>>,
    issued: u64,
}

struct Entry {
    amount: u64,
    /// Dropped to tell the claim that it is revoked.
    _alive: oneshot::Sender<()>,
}

impl Budget {
    pub fn new(total: u64) -> Arc<Self> {
        Arc::new(Self { total, ledger: Mutex::default() })
    }

    pub fn used(&self) -> u64 {
        self.lock().all.used
    }

    pub fn claim(self: &Arc<Self>, app: &AppId, amount: u64) -> Result<Claim, Full> {
        let claim = self.open(app);
        claim.grow(amount).map(|()| claim)
    }

    /// Claims one of something that cannot be taken back. Past the total, only the largest user is
    /// refused, so the caller must keep some in reserve for the others.
    pub fn claim_for_good(self: &Arc<Self>, app: &AppId) -> Result<Claim, Full> {
        let claim = self.open(app);
        let mut ledger = self.lock();
        ledger.add(app, claim.number, 1, u64::MAX)?;
        let refused = ledger.all.used > self.total
            && ledger.newest_of_largest(app).is_some_and(|(largest, _)| largest == *app);
        drop(ledger);
        if refused { Err(Full) } else { Ok(claim) }
    }

    fn open(self: &Arc<Self>, app: &AppId) -> Claim {
        let (alive, revoked) = oneshot::channel();
        let mut ledger = self.lock();
        ledger.issued += 1;
        let number = ledger.issued;
        let namespace = ledger.all.parts.entry(app.namespace.clone()).or_default();
        let account = namespace.parts.entry(app.name.clone()).or_default();
        account.parts.insert(number, Entry { amount: 0, _alive: alive });
        Claim { budget: self.clone(), app: app.clone(), number, revoked }
    }

    fn lock(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }
}

impl Ledger {
    /// Grows a claim, at the cost of larger users if need be. A claim that cannot grow is removed.
    fn add(&mut self, app: &AppId, number: u64, amount: u64, total: u64) -> Result<(), Full> {
        let namespace = self.all.parts.get_mut(&app.namespace).ok_or(Full)?;
        let account = namespace.parts.get_mut(&app.name).ok_or(Full)?;
        account.parts.get_mut(&number).ok_or(Full)?.amount += amount;
        account.used += amount;
        namespace.used += amount;
        self.all.used += amount;
        while self.all.used > total {
            match self.newest_of_largest(app) {
                Some((largest, newest)) if largest != *app => self.remove(&largest, newest),
                _ => {
                    self.remove(app, number);
                    return Err(Full);
                }
            };
        }
        Ok(())
    }

    /// Ties go against `asking`, so that equals do not take from each other in turn.
    fn newest_of_largest(&self, asking: &AppId) -> Option<(AppId, u64)> {
        let (namespace, apps) = largest(&self.all.parts, &asking.namespace)?;
        let (name, claims) = largest(apps, &asking.name)?;
        Some((AppId::new(namespace, name), *claims.last_key_value()?.0))
    }

    fn remove(&mut self, app: &AppId, number: u64) -> Option<()> {
        let namespace = self.all.parts.get_mut(&app.namespace)?;
        let account = namespace.parts.get_mut(&app.name)?;
        let amount = account.parts.remove(&number)?.amount;
        account.used -= amount;
        namespace.used -= amount;
        self.all.used -= amount;
        if account.parts.is_empty() {
            namespace.parts.remove(&app.name);
        }
        if namespace.parts.is_empty() {
            self.all.parts.remove(&app.namespace);
        }
        Some(())
    }
}

fn largest<'a, Parts>(
    accounts: &'a HashMap<Arc<str>, Account<Parts>>,
    on_tie: &str,
) -> Option<(&'a Arc<str>, &'a Parts)> {
    let found = accounts.iter().max_by_key(|(name, account)| (account.used, ***name == *on_tie));
    found.map(|(name, account)| (name, &account.parts))
}

/// A part of a budget, given back on drop.
pub struct Claim {
    budget: Arc<Budget>,
    app: AppId,
    number: u64,
    revoked: oneshot::Receiver<()>,
}

impl Claim {
    pub fn grow(&self, amount: u64) -> Result<(), Full> {
        self.budget.lock().add(&self.app, self.number, amount, self.budget.total)
    }

    /// Ready once a smaller user has been given what this claim had.
    pub fn poll_revoked(&mut self, cx: &mut Context<'_>) -> Poll<Full> {
        if self.revoked.is_terminated() {
            return Poll::Ready(Full);
        }
        Pin::new(&mut self.revoked).poll(cx).map(|_| Full)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.budget.lock().remove(&self.app, self.number);
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn a_full_budget_takes_from_the_largest_namespace_then_its_largest_app() {
        let budget = Budget::new(10);
        let claim = |namespace, name, amount| budget.claim(&AppId::new(namespace, name), amount);
        let revoked = |claim: &mut Claim| {
            claim.poll_revoked(&mut Context::from_waker(Waker::noop())).is_ready()
        };
        let mut lone = claim("b", "lone", 4).unwrap();
        let mut older = claim("a", "large", 2).unwrap();
        let mut newer = claim("a", "large", 2).unwrap();
        let mut small = claim("a", "small", 2).unwrap();
        assert!(claim("a", "large", 1).is_err());

        let guest = claim("c", "guest", 1).unwrap();
        assert!(revoked(&mut newer));
        assert!(!revoked(&mut older) && !revoked(&mut small) && !revoked(&mut lone));
        assert_eq!(newer.grow(1), Err(Full));
        assert_eq!(guest.grow(9), Err(Full));
        drop((lone, older, small));
        assert_eq!(budget.used(), 0);
    }
}
