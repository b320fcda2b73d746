//! A QP's lanes in one direction, by the QP at their other end.

use std::collections::HashMap;

use nonic_proto::Qpn;

/// A connected QP has one lane and a datagram QP many. The one used last is found without hashing.
pub struct ByQpn<T> {
    current: Option<(Qpn, Box<T>)>,
    others: HashMap<Qpn, Box<T>>,
}

impl<T> Default for ByQpn<T> {
    fn default() -> Self {
        Self { current: None, others: HashMap::new() }
    }
}

impl<T> ByQpn<T> {
    #[inline]
    pub fn current(&mut self) -> Option<(Qpn, &mut T)> {
        self.current.as_mut().map(|(qpn, lane)| (*qpn, &mut **lane))
    }

    #[inline]
    pub fn get(&mut self, qpn: Qpn) -> Option<&mut T> {
        if self.current.as_ref().is_none_or(|(current, _)| *current != qpn) {
            self.bring_forward(qpn)?;
        }
        self.current().map(|(_, lane)| lane)
    }

    #[inline(never)]
    fn bring_forward(&mut self, qpn: Qpn) -> Option<()> {
        let lane = self.others.remove(&qpn)?;
        self.others.extend(self.current.replace((qpn, lane)));
        Some(())
    }

    /// There must be none for `qpn` yet.
    pub fn insert(&mut self, qpn: Qpn, lane: T) {
        self.others.extend(self.current.replace((qpn, Box::new(lane))));
    }

    pub fn remove(&mut self, qpn: Qpn) -> Option<Box<T>> {
        self.get(qpn)?;
        self.current.take().map(|(_, lane)| lane)
    }

    pub fn len(&self) -> usize {
        self.others.len() + usize::from(self.current.is_some())
    }

    pub fn qpns(&self) -> Vec<Qpn> {
        self.others.keys().copied().chain(self.current.as_ref().map(|(qpn, _)| *qpn)).collect()
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        self.others.retain(|_, lane| keep(lane));
        self.current.take_if(|(_, lane)| !keep(lane));
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Box<T>> {
        self.others.drain().chain(self.current.take()).map(|(_, lane)| lane)
    }
}
