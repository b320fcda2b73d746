//! A QP's explanations, kept for the completions and events that a dispatcher makes of its failures.

use std::collections::VecDeque;

use nonic_os::sync::Mutex;

use super::{Case, Explanation};

#[derive(Default)]
pub struct Dossier(Mutex<Papers>);

#[derive(Default)]
struct Papers {
    /// By request, until its completion has been taken.
    of_requests: VecDeque<(u64, Explanation)>,
    of_connection: Option<Explanation>,
}

impl Dossier {
    pub fn file_for_request(&self, id: u64, explanation: &Explanation) {
        self.0.lock().of_requests.push_back((id, explanation.clone()));
    }

    /// Only the first counts, since the others follow from it.
    pub fn file_for_connection(&self, explanation: &Explanation) {
        self.0.lock().of_connection.get_or_insert_with(|| explanation.clone());
    }

    /// Why that request failed, or else why it was flushed.
    #[cold]
    pub fn take(&self, id: u64) -> Case {
        let mut papers = self.0.lock();
        let place = papers.of_requests.iter().position(|(own, _)| *own == id);
        let own = place.and_then(|place| papers.of_requests.remove(place));
        let explanation = own.map(|(_, explanation)| explanation).or_else(|| papers.of_connection.clone());
        explanation.map(Case::open).unwrap_or_default()
    }

    pub fn of_connection(&self) -> Option<Explanation> {
        self.0.lock().of_connection.clone()
    }

    pub fn clear(&self) {
        *self.0.lock() = Papers::default();
    }
}
