//! Room for frames. A connection holds some only while it has bytes there, so an idle one costs none.

use std::cell::RefCell;

use nonic_wire::iwarp::MOST_FRAME_BYTES;

/// No frame begins past this many bytes, and there is room for the last to end.
pub const BATCH_BYTES: usize = 256 << 10;

const MOST_SPARES: usize = 4;

thread_local!(static SPARES: RefCell<Vec<Box<[u8]>>> = const { RefCell::new(Vec::new()) });

#[derive(Default)]
pub struct Scratch(Option<Box<[u8]>>);

impl Scratch {
    #[inline]
    pub fn room(&mut self) -> &mut [u8] {
        self.0.get_or_insert_with(|| {
            let spare = SPARES.try_with(|spares| spares.borrow_mut().pop()).ok().flatten();
            spare.unwrap_or_else(|| vec![0; BATCH_BYTES + MOST_FRAME_BYTES].into())
        })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    #[inline]
    pub fn give_back(&mut self) {
        if let Some(room) = self.0.take() {
            _ = SPARES.try_with(|spares| {
                let mut spares = spares.borrow_mut();
                if spares.len() < MOST_SPARES {
                    spares.push(room);
                }
            });
        }
    }
}
