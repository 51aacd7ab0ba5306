//! A total that all Apps draw on, and that is shared fairly by namespace and then by App.
//!
//! Anyone may use what is free. When nothing is, the largest user gives way: its newest reservation
//! is revoked, or, if it is the one asking, it is refused.

use std::collections::{BTreeMap, HashMap};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use crate::app::AppId;
use crate::sync::lock;

pub struct Budget {
    total: u64,
    usage: Mutex<Usage>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct BudgetExceeded;

/// What a namespace or an App uses in all, and what that is made of.
#[derive(Default)]
struct Account<Parts> {
    used: u64,
    parts: Parts,
}

type AppAccount = Account<BTreeMap<u64, Entry>>;
type NamespaceAccount = Account<HashMap<Arc<str>, AppAccount>>;

#[derive(Default)]
struct Usage {
    all: Account<HashMap<Arc<str>, NamespaceAccount>>,
    issued: u64,
}

struct Entry {
    amount: u64,
    /// Dropping this tells the reservation that it is revoked.
    _alive: oneshot::Sender<()>,
}

impl Budget {
    pub fn new(total: u64) -> Arc<Self> {
        Arc::new(Self { total, usage: Mutex::default() })
    }

    pub fn used(&self) -> u64 {
        lock(&self.usage).all.used
    }

    pub fn reserve(
        self: &Arc<Self>,
        app: &AppId,
        amount: u64,
    ) -> Result<Reservation, BudgetExceeded> {
        let (alive, revoked) = oneshot::channel();
        let mut usage = lock(&self.usage);
        usage.issued += 1;
        let number = usage.issued;
        let namespace = usage.all.parts.entry(app.namespace.clone()).or_default();
        let account = namespace.parts.entry(app.name.clone()).or_default();
        account.parts.insert(number, Entry { amount: 0, _alive: alive });
        usage.add(app, number, amount, self.total)?;
        Ok(Reservation { budget: self.clone(), app: app.clone(), number, revoked })
    }
}

impl Usage {
    /// Grows a reservation, at the cost of larger users if need be. One that cannot grow is
    /// removed.
    fn add(
        &mut self,
        app: &AppId,
        number: u64,
        amount: u64,
        total: u64,
    ) -> Result<(), BudgetExceeded> {
        let namespace = self.all.parts.get_mut(&app.namespace).ok_or(BudgetExceeded)?;
        let account = namespace.parts.get_mut(&app.name).ok_or(BudgetExceeded)?;
        account.parts.get_mut(&number).ok_or(BudgetExceeded)?.amount += amount;
        account.used += amount;
        namespace.used += amount;
        self.all.used += amount;
        while self.all.used > total {
            match self.newest_of_largest(app) {
                Some((largest, newest)) if largest != *app => self.remove(&largest, newest),
                _ => {
                    self.remove(app, number);
                    return Err(BudgetExceeded);
                }
            };
        }
        Ok(())
    }

    /// Ties go against `asking`, so that equals do not take from each other in turn.
    fn newest_of_largest(&self, asking: &AppId) -> Option<(AppId, u64)> {
        let (namespace, apps) = largest(&self.all.parts, &asking.namespace)?;
        let (name, reservations) = largest(apps, &asking.name)?;
        Some((AppId::new(namespace, name), *reservations.last_key_value()?.0))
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

/// A part of a budget, which is given back on drop.
pub struct Reservation {
    budget: Arc<Budget>,
    app: AppId,
    number: u64,
    revoked: oneshot::Receiver<()>,
}

impl Reservation {
    pub fn grow(&self, amount: u64) -> Result<(), BudgetExceeded> {
        lock(&self.budget.usage).add(&self.app, self.number, amount, self.budget.total)
    }

    /// This is ready once a smaller user has been given what this reservation had.
    pub fn poll_revoked(&mut self, cx: &mut Context<'_>) -> Poll<BudgetExceeded> {
        if self.revoked.is_terminated() {
            return Poll::Ready(BudgetExceeded);
        }
        Pin::new(&mut self.revoked).poll(cx).map(|_| BudgetExceeded)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        lock(&self.budget.usage).remove(&self.app, self.number);
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn a_full_budget_takes_from_the_largest_namespace_then_its_largest_app() {
        let budget = Budget::new(10);
        let reserve =
            |namespace, name, amount| budget.reserve(&AppId::new(namespace, name), amount);
        let revoked = |reservation: &mut Reservation| {
            reservation.poll_revoked(&mut Context::from_waker(Waker::noop())).is_ready()
        };
        let mut lone = reserve("b", "lone", 4).unwrap();
        let mut older = reserve("a", "large", 2).unwrap();
        let mut newer = reserve("a", "large", 2).unwrap();
        let mut small = reserve("a", "small", 2).unwrap();
        assert!(reserve("a", "large", 1).is_err());

        let guest = reserve("c", "guest", 1).unwrap();
        assert!(revoked(&mut newer));
        assert!(!revoked(&mut older) && !revoked(&mut small) && !revoked(&mut lone));
        assert_eq!(newer.grow(1), Err(BudgetExceeded));
        assert_eq!(guest.grow(9), Err(BudgetExceeded));
        drop((lone, older, small));
        assert_eq!(budget.used(), 0);
    }
}
