//! Where each field of each datagram lies.

use std::ops::Range;

const HEADER_BYTES: usize = 24;

/// A management datagram.
pub struct Mad(pub [u8; 256]);

/// A run of bits, counted from the start of the datagram.
#[derive(Clone, Copy)]
pub struct Field {
    first: usize,
    bits: usize,
}

/// At `byte` and `bit` of the message, as the specification's tables give them.
const fn at(byte: usize, bit: usize, bits: usize) -> Field {
    Field { first: (HEADER_BYTES + byte) * 8 + bit, bits }
}

const fn bytes(first: usize, count: usize) -> Range<usize> {
    HEADER_BYTES + first..HEADER_BYTES + first + count
}

impl Mad {
    pub fn get(&self, field: Field) -> u64 {
        (field.first..field.first + field.bits)
            .fold(0, |value, bit| value << 1 | u64::from(self.0[bit / 8] >> (7 - bit % 8) & 1))
    }

    /// The field must still be zero.
    pub fn put(&mut self, field: Field, value: impl Into<u64>) {
        let value = value.into();
        for (place, bit) in (field.first..field.first + field.bits).rev().enumerate() {
            let (byte, mask) = (&mut self.0[bit / 8], 0x80 >> (bit % 8));
            *byte = if value >> place & 1 == 1 { *byte | mask } else { *byte & !mask };
        }
    }

    /// As many of `data` as fit.
    pub fn put_bytes(&mut self, place: Range<usize>, data: &[u8]) {
        self.0[place].iter_mut().zip(data).for_each(|(byte, value)| *byte = *value);
    }
}

pub const TRANSACTION: Field = Field { first: 8 * 8, bits: 64 };
pub const ATTRIBUTE: Field = Field { first: 16 * 8, bits: 16 };
/// It carries the options of enhanced connection establishment.
pub const MODIFIER: Field = Field { first: 20 * 8, bits: 32 };
pub const SENDER: Field = at(0, 0, 32);
pub const RECEIVER: Field = at(4, 0, 32);

pub mod req {
    use super::*;

    pub const ID: u64 = 0x10;
    pub const VENDOR: Field = at(5, 0, 24);
    pub const SERVICE: Field = at(8, 0, 64);
    pub const GUID: Field = at(16, 0, 64);
    pub const QPN: Field = at(32, 0, 24);
    pub const RESPONDER_RESOURCES: Field = at(35, 0, 8);
    pub const INITIATOR_DEPTH: Field = at(39, 0, 8);
    pub const REMOTE_RESPONSE_TIMEOUT: Field = at(43, 0, 5);
    pub const TRANSPORT: Field = at(43, 5, 2);
    pub const FLOW_CONTROL: Field = at(43, 7, 1);
    pub const PSN: Field = at(44, 0, 24);
    pub const LOCAL_RESPONSE_TIMEOUT: Field = at(47, 0, 5);
    pub const RETRY_COUNT: Field = at(47, 5, 3);
    pub const P_KEY: Field = at(48, 0, 16);
    pub const MTU: Field = at(50, 0, 4);
    pub const RNR_RETRY: Field = at(50, 5, 3);
    pub const CM_RETRIES: Field = at(51, 0, 4);
    pub const SRQ: Field = at(51, 4, 1);
    pub const EXTENDED_TRANSPORT: Field = at(51, 5, 3);
    pub const LIDS: Field = at(52, 0, 32);
    pub const LOCAL_GID: Range<usize> = bytes(56, 16);
    pub const REMOTE_GID: Range<usize> = bytes(72, 16);
    pub const TRAFFIC_CLASS: Field = at(92, 0, 8);
    pub const HOP_LIMIT: Field = at(93, 0, 8);
    pub const ACK_TIMEOUT: Field = at(95, 0, 5);
    pub const PRIVATE: Range<usize> = bytes(140, 92);
}

pub mod mra {
    use super::*;

    pub const ID: u64 = 0x11;
    pub const SUBJECT: Field = at(8, 0, 2);
    pub const SERVICE_TIMEOUT: Field = at(9, 0, 5);
}

pub mod rej {
    use super::*;

    pub const ID: u64 = 0x12;
    pub const SUBJECT: Field = at(8, 0, 2);
    pub const INFO_LENGTH: Field = at(9, 0, 7);
    pub const REASON: Field = at(10, 0, 16);
    pub const GUID: Field = at(12, 0, 64);
    pub const PRIVATE: Range<usize> = bytes(84, 148);
}

pub mod rep {
    use super::*;

    pub const ID: u64 = 0x13;
    pub const QPN: Field = at(12, 0, 24);
    /// Its three bytes fill gaps, the highest first.
    pub const VENDOR: [Field; 3] = [at(15, 0, 8), at(19, 0, 8), at(23, 0, 8)];
    pub const PSN: Field = at(20, 0, 24);
    pub const RESPONDER_RESOURCES: Field = at(24, 0, 8);
    pub const INITIATOR_DEPTH: Field = at(25, 0, 8);
    pub const ACK_DELAY: Field = at(26, 0, 5);
    pub const FLOW_CONTROL: Field = at(26, 7, 1);
    pub const RNR_RETRY: Field = at(27, 0, 3);
    pub const SRQ: Field = at(27, 3, 1);
    pub const GUID: Field = at(28, 0, 64);
    pub const PRIVATE: Range<usize> = bytes(36, 196);
}

pub mod rtu {
    pub const ID: u64 = 0x14;
}

pub mod dreq {
    use super::*;

    pub const ID: u64 = 0x15;
    pub const QPN: Field = at(8, 0, 24);
}

pub mod drep {
    pub const ID: u64 = 0x16;
}

pub mod sidr_req {
    use super::*;

    pub const ID: u64 = 0x17;
    pub const P_KEY: Field = at(4, 0, 16);
    pub const SERVICE: Field = at(8, 0, 64);
    pub const PRIVATE: Range<usize> = bytes(16, 216);
}

pub mod sidr_rep {
    use super::*;

    pub const ID: u64 = 0x18;
    /// The number that the request gave itself.
    pub const REQUEST: Field = at(0, 0, 32);
    pub const STATUS: Field = at(4, 0, 8);
    pub const VENDOR_LOW: Field = at(11, 0, 8);
    pub const VENDOR_HIGH: Field = at(6, 0, 16);
    pub const QPN: Field = at(8, 0, 24);
    pub const SERVICE: Field = at(12, 0, 64);
    pub const QKEY: Field = at(20, 0, 32);
    pub const PRIVATE: Range<usize> = bytes(96, 136);

    pub const FOUND: u8 = 0;
    pub const NO_SUCH_SERVICE: u8 = 1;
    pub const REJECTED: u8 = 2;
}
