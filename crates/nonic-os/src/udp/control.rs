//! The control messages that go with a datagram.

const HEADER: usize = size_of::<libc::cmsghdr>();

/// Room for three small messages, or for an error and its sender.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Control {
    pub bytes: [u8; 96],
    pub len: usize,
}

impl Control {
    pub const EMPTY: Self = Self { bytes: [0; _], len: 0 };

    pub fn push(&mut self, (level, kind): (i32, i32), data: &[u8]) {
        let message = &mut self.bytes[self.len..];
        message[..8].copy_from_slice(&(HEADER + data.len()).to_ne_bytes());
        message[8..12].copy_from_slice(&level.to_ne_bytes());
        message[12..HEADER].copy_from_slice(&kind.to_ne_bytes());
        message[HEADER..][..data.len()].copy_from_slice(data);
        self.len += (HEADER + data.len()).next_multiple_of(8);
    }

    /// Each message's level and type, and the number that its data begins with.
    #[inline]
    pub fn numbers(&self) -> impl Iterator<Item = ((i32, i32), i32)> {
        let mut rest = &self.bytes[..self.len.min(self.bytes.len())];
        std::iter::from_fn(move || {
            let length = usize::from_ne_bytes(*rest.first_chunk()?);
            let word = |at: usize| rest.get(at..)?.first_chunk().copied().map(i32::from_ne_bytes);
            let number = match rest.get(HEADER..length)? {
                [byte] => (*byte).into(),
                _ => word(HEADER)?,
            };
            let kind = (word(8)?, word(12)?);
            rest = rest.get(length.next_multiple_of(8)..).unwrap_or_default();
            Some((kind, number))
        })
    }
}
