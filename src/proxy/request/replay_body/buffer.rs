//! The bytes of a body that are in memory: read but not sent, or sent but perhaps needed again.

use std::collections::VecDeque;

use bytes::Bytes;

/// What is read ahead is gathered into blocks of about this size, however small its frames were.
const BLOCK: usize = 64 << 10;
/// Keeping a chunk costs about this much, besides its bytes.
const OVERHEAD: usize = 128;

#[derive(Default)]
pub struct ReplayBuffer {
    sent: Vec<Bytes>,
    sent_cost: usize,
    /// Something has been sent and forgotten.
    partial: bool,
    blocks: VecDeque<Bytes>,
    /// These bytes come after those in `blocks`.
    filling: Vec<u8>,
    unsent: usize,
}

impl ReplayBuffer {
    pub fn unsent(&self) -> u64 {
        self.unsent as u64
    }

    /// Returns the memory that is kept only for a retry.
    pub fn sent_cost(&self) -> u64 {
        self.sent_cost as u64
    }

    pub fn is_complete(&self) -> bool {
        !self.partial
    }

    /// Copies the data, since a chunk would keep the connection's whole buffer alive.
    pub fn put(&mut self, data: &[u8]) {
        self.unsent += data.len();
        self.filling.extend_from_slice(data);
        if self.filling.len() >= BLOCK {
            self.seal();
        }
    }

    fn seal(&mut self) {
        if !self.filling.is_empty() {
            self.blocks.push_back(std::mem::take(&mut self.filling).into_boxed_slice().into());
        }
    }

    pub fn take(&mut self) -> Option<Bytes> {
        self.seal();
        self.blocks.pop_front().inspect(|block| self.unsent -= block.len())
    }

    /// Keeps `data` for a retry, unless more than `limit` would then be kept.
    pub fn record_sent(&mut self, data: &Bytes, limit: u64) {
        let cost = data.len() + OVERHEAD;
        if self.partial || (self.sent_cost + cost) as u64 > limit {
            return self.forget_sent();
        }
        self.sent.push(data.clone());
        self.sent_cost += cost;
    }

    pub fn forget_sent(&mut self) {
        self.partial = true;
        self.take_sent();
    }

    /// Puts what was sent back in front.
    pub fn rewind(&mut self) {
        for data in self.take_sent().into_iter().rev() {
            self.unsent += data.len();
            self.blocks.push_front(data);
        }
    }

    fn take_sent(&mut self) -> Vec<Bytes> {
        self.sent_cost = 0;
        std::mem::take(&mut self.sent)
    }
}
