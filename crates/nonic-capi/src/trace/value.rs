//! An argument or a result, with no tie to the call's borrows.

use std::any::TypeId;
use std::{fmt, ptr};

use nonic::raw::Qpn;

#[derive(Clone, Copy)]
pub enum Value {
    Nothing,
    Number(i128),
    Pointer { to: TypeId, address: usize },
    Qp(Qpn),
}

impl Value {
    /// None if it is null, or points to something else.
    pub(super) fn pointer<T: 'static>(self) -> Option<*const T> {
        match self {
            Self::Pointer { to, address: address @ 1.. } if to == TypeId::of::<T>() => {
                Some(ptr::with_exposed_provenance(address))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Nothing => Ok(()),
            Self::Number(number) => number.fmt(f),
            Self::Pointer { address: 0, .. } => f.write_str("NULL"),
            Self::Pointer { address, .. } => write!(f, "{address:#x}"),
            Self::Qp(qpn) => write!(f, "{qpn:?}"),
        }
    }
}

pub trait Look {
    fn look(&self) -> Value;
}

impl Look for () {
    fn look(&self) -> Value {
        Value::Nothing
    }
}

macro_rules! numbers {
    ($($type:ty)+) => {$(
        impl Look for $type {
            fn look(&self) -> Value {
                Value::Number(*self as i128)
            }
        }
    )+};
}

numbers!(bool u8 u16 u32 u64 usize i32 i64 isize);

impl<T: 'static> Look for *const T {
    fn look(&self) -> Value {
        Value::Pointer { to: TypeId::of::<T>(), address: self.expose_provenance() }
    }
}

impl<T: 'static> Look for *mut T {
    fn look(&self) -> Value {
        self.cast_const().look()
    }
}

impl<T: 'static> Look for &T {
    fn look(&self) -> Value {
        ptr::from_ref(*self).look()
    }
}

impl<T: 'static> Look for &mut T {
    fn look(&self) -> Value {
        ptr::from_ref::<T>(self).look()
    }
}

impl<T: 'static> Look for Option<&T> {
    fn look(&self) -> Value {
        self.map_or(ptr::null(), ptr::from_ref).look()
    }
}

impl<T: 'static> Look for Option<&mut T> {
    fn look(&self) -> Value {
        self.as_deref().look()
    }
}
