//! Keeps the cost of checking to a share of the program's own work, in the same way on every run.
//!
//! No clock is read. The program's work is estimated from its launches and copies, and the checker's
//! has fixed prices. Both are in nanoseconds. Each [`Account`] starts with some credit, and earns more
//! as the program works, up to that amount again.

use plugin_abi::Address;
use rustc_hash::FxHashMap;

use super::{preloaded, settings};

/// What it costs to stop a kernel at one access, and the host.
pub const KERNEL_STEP: i64 = 5_000;
pub const HOST_STEP: i64 = 20_000;

const MILLISECOND: i64 = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Account {
    /// Examining launches.
    Launches,
    /// Watching the original that starts at this host address.
    Original(Address),
    /// Watching this page, in spite of the accesses to other data on it.
    Page(Address),
    /// All of the two kinds above, together.
    Host,
    /// Watching the few bytes that matter most, where those accounts do not allow more.
    Essentials,
}

impl Account {
    /// Its first credit, and by how much the program's work is divided to give what it earns.
    fn terms(self) -> (i64, i64) {
        match self {
            Self::Launches => (500 * MILLISECOND, 4),
            Self::Original(_) => (100 * MILLISECOND, 4),
            Self::Page(_) => (100 * MILLISECOND, 16),
            Self::Host | Self::Essentials => (500 * MILLISECOND, 2),
        }
    }
}

#[derive(Default)]
pub struct Budget {
    work: i64,
    launches: i64,
    /// For each account that has been used, how much work will have made up for that.
    repaid_at: FxHashMap<Account, i64>,
}

/// What it costs to compare this many bytes.
pub fn comparison(bytes: usize) -> i64 {
    bytes as i64 / 3
}

impl Budget {
    /// `bytes` is the size of the kernel's data. It may use only a little of that, hence the limit.
    pub fn note_launch(&mut self, bytes: usize) {
        self.launches += 1;
        self.note_work(2_000 + (bytes as i64 / 32).min(MILLISECOND / 2));
    }

    pub fn note_copy(&mut self, bytes: usize) {
        self.note_work(bytes as i64 / 8);
    }

    fn note_work(&mut self, work: i64) {
        let steps = |work: i64| (work / (4 * HOST_STEP)) as usize;
        let earned = steps(self.work + work) - steps(self.work);
        preloaded::watcher().filter(|_| earned > 0).inspect(|it| _ = (it.allow_steps)(earned, 0));
        self.work += work;
    }

    /// The work from which an account earns. However short the kernels, each pays for one essential.
    fn work_for(&self, account: Account) -> i64 {
        self.work + if account == Account::Essentials { self.launches * HOST_STEP } else { 0 }
    }

    /// How much of its first credit an account has, in per cent.
    pub fn share_left(&self, account: Account) -> i64 {
        let (first, divisor) = account.terms();
        let work = self.work_for(account);
        let spent = self.repaid_at.get(&account).map_or(0, |at| (at - work).max(0) / divisor);
        100 - 100 * spent / first
    }

    /// When the host's accounts together have run out, those that have hardly been used can go on for
    /// a while, and a new one can always be used once.
    pub fn allows(&self, account: Account) -> bool {
        let (own, shared) = (self.share_left(account), self.share_left(Account::Host));
        settings().is_all_exact()
            || account == Account::Essentials && own > 0
            || !self.repaid_at.contains_key(&account)
            || own > 0 && shared > 0
            || own > 90 && shared > -100
    }

    pub fn spend(&mut self, account: Account, cost: i64) {
        let work = self.work_for(account);
        let repaid_at = self.repaid_at.entry(account).or_default();
        *repaid_at = (*repaid_at).max(work).saturating_add(cost * account.terms().1);
        if let Account::Original(_) = account {
            self.spend(Account::Host, cost);
        }
    }
}
