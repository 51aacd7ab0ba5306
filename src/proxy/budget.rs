//! A total that all Apps draw on, and that is shared fairly by namespace and then by App.
//!
//! Anyone may use what is free. When nothing is, the largest user gives way: its newest
//! [`Reservation`] is revoked, or, if it is the one asking, it is refused. A [`Charge`] counts in the
//! same total, but takes no lock and is never revoked.

use std::collections::{BTreeMap, HashMap};
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use crate::app::AppId;
use crate::sync::lock;

pub struct Budget {
    pub total: u64,
    used: AtomicU64,
    accounts: Mutex<HashMap<AppId, Weak<Account>>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct BudgetExceeded;

/// What one App uses of a budget.
pub struct Account {
    pub budget: Arc<Budget>,
    app: AppId,
    used: AtomicU64,
    issued: AtomicU64,
    reservations: Mutex<BTreeMap<u64, Entry>>,
}

struct Entry {
    amount: u64,
    /// Dropping this tells the reservation that it is revoked.
    _alive: oneshot::Sender<()>,
}

impl Budget {
    pub fn new(total: u64) -> Arc<Self> {
        Arc::new(Self { total, used: AtomicU64::new(0), accounts: Mutex::default() })
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn is_exceeded(&self) -> bool {
        self.used() > self.total
    }

    pub fn account(self: &Arc<Self>, app: &AppId) -> Arc<Account> {
        let mut accounts = lock(&self.accounts);
        accounts.get(app).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (budget, (used, issued, reservations)) = (self.clone(), Default::default());
            let account =
                Arc::new(Account { budget, app: app.clone(), used, issued, reservations });
            accounts.insert(app.clone(), Arc::downgrade(&account));
            account
        })
    }

    pub fn reserve(
        self: &Arc<Self>,
        app: &AppId,
        amount: u64,
    ) -> Result<Reservation, BudgetExceeded> {
        self.account(app).reserve(amount)
    }

    fn users(&self) -> Vec<Arc<Account>> {
        // Dropping an account takes the lock, so none is dropped under it.
        let mut users: Vec<_> = lock(&self.accounts).values().filter_map(Weak::upgrade).collect();
        users.retain(|account| account.used() > 0);
        users
    }
}

impl Account {
    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// This looks at every account, so it is for when the budget is full.
    pub fn used_by_namespace(&self) -> u64 {
        let users = self.budget.users();
        users.iter().filter(|user| user.app.namespace == self.app.namespace).map(|u| u.used()).sum()
    }

    pub fn charge(self: &Arc<Self>, amount: u64) -> Charge {
        self.add(amount);
        Charge { account: self.clone(), amount }
    }

    pub fn reserve(self: &Arc<Self>, amount: u64) -> Result<Reservation, BudgetExceeded> {
        let ((alive, revoked), number) = (oneshot::channel(), self.issued.fetch_add(1, Relaxed));
        lock(&self.reservations).insert(number, Entry { amount: 0, _alive: alive });
        let reservation = Reservation { account: self.clone(), number, revoked };
        reservation.grow(amount).map(|()| reservation)
    }

    /// Revokes the newest reservation of the largest user, and tells whether it had one. It is an
    /// error if this account is the largest.
    pub fn revoke_from_largest(&self) -> Result<bool, BudgetExceeded> {
        let users = self.budget.users();
        let mut namespaces: HashMap<&str, u64> = HashMap::new();
        for user in &users {
            *namespaces.entry(&user.app.namespace).or_default() += user.used();
        }
        // Ties go against this account, so that equals do not take from each other in turn.
        let largest = users.iter().max_by_key(|user| {
            let namespace = &user.app.namespace;
            let is_own = (*namespace == self.app.namespace, user.app == self.app);
            (namespaces.get(&**namespace), is_own.0, user.used(), is_own.1)
        });
        let largest = largest.filter(|largest| largest.app != self.app).ok_or(BudgetExceeded)?;
        let newest = lock(&largest.reservations).pop_last();
        Ok(newest.map(|(_, entry)| largest.subtract(entry.amount)).is_some())
    }

    fn remove(&self, number: u64) {
        if let Some(entry) = lock(&self.reservations).remove(&number) {
            self.subtract(entry.amount);
        }
    }

    fn add(&self, amount: u64) {
        self.used.fetch_add(amount, Relaxed);
        self.budget.used.fetch_add(amount, Relaxed);
    }

    fn subtract(&self, amount: u64) {
        self.used.fetch_sub(amount, Relaxed);
        self.budget.used.fetch_sub(amount, Relaxed);
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let mut accounts = lock(&self.budget.accounts);
        // Another thread may have made a new account for the App already.
        if accounts.get(&self.app).is_some_and(|account| account.strong_count() == 0) {
            accounts.remove(&self.app);
        }
    }
}

/// A part of a budget that is in use whether or not it fits, and is given back on drop.
pub struct Charge {
    account: Arc<Account>,
    amount: u64,
}

impl Charge {
    pub fn set(&mut self, amount: u64) {
        if amount > self.amount {
            self.account.add(amount - self.amount);
        } else if amount < self.amount {
            self.account.subtract(self.amount - amount);
        }
        self.amount = amount;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// A part of a budget that a smaller user can take, and that is given back on drop.
pub struct Reservation {
    account: Arc<Account>,
    number: u64,
    revoked: oneshot::Receiver<()>,
}

impl Reservation {
    /// Grows at the cost of larger users if need be. If the largest has only charges, the budget
    /// stays exceeded. A reservation that cannot grow is removed.
    pub fn grow(&self, amount: u64) -> Result<(), BudgetExceeded> {
        let account = &self.account;
        {
            let mut reservations = lock(&account.reservations);
            reservations.get_mut(&self.number).ok_or(BudgetExceeded)?.amount += amount;
            account.add(amount);
        }
        while account.budget.is_exceeded()
            && account.revoke_from_largest().inspect_err(|_| account.remove(self.number))?
        {}
        Ok(())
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
        self.account.remove(self.number);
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
