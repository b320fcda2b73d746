//! The macros that declare C types and constants. Under test they also record what they declared,
//! so nothing can be left out of the comparison with the C headers.

/// Declares `#[repr(C)]` structs and unions, all public, whose `Default` is all zeros.
///
/// A type that has no name in C says which member it is: `struct name in parent.member { .. }`.
macro_rules! c_types {
    ($(
        $(#[$attribute:meta])*
        $keyword:ident $name:ident $(in $parent:ident $(.$member:ident)+)? {
            $($(#[$field_attribute:meta])* $field:ident: $type:ty),+ $(,)?
        }
    )+) => {$(
        $(#[$attribute])*
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub $keyword $name {
            $($(#[$field_attribute])* pub $field: $type),+
        }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: C types hold only integers, raw pointers and optional functions.
                unsafe { std::mem::zeroed() }
            }
        }

        #[cfg(test)]
        inventory::submit!($crate::abi::define::record::Type {
            keyword: stringify!($keyword),
            name: stringify!($name),
            member_path: &[$(stringify!($parent) $(, stringify!($member))+)?],
            size: size_of::<$name>(),
            align: align_of::<$name>(),
            fields: &[$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())),+],
        });
    )+};
}

/// Declares groups of public constants: `type { NAME = value, .. }`.
macro_rules! c_constants {
    ($($type:ty { $($name:ident = $value:expr),+ $(,)? })+) => {$($(
        pub const $name: $type = $value;

        #[cfg(test)]
        inventory::submit!($crate::abi::define::record::Constant {
            name: stringify!($name),
            value: $name as i128,
        });
    )+)+};
}

/// The type of a C function pointer that may be null.
macro_rules! c_function {
    ($($parameter:ty),* $(=> $result:ty)?) => {
        Option<unsafe extern "C" fn($($parameter),*) $(-> $result)?>
    };
}

#[cfg(test)]
#[allow(dead_code, reason = "only the layout test reads the record")]
pub mod record {
    pub struct Type {
        pub keyword: &'static str,
        pub name: &'static str,
        /// Empty for a type that has a name in C.
        pub member_path: &'static [&'static str],
        pub size: usize,
        pub align: usize,
        /// The name, offset and size of each.
        pub fields: &'static [(&'static str, usize, usize)],
    }

    pub struct Constant {
        pub name: &'static str,
        pub value: i128,
    }

    inventory::collect!(Type);
    inventory::collect!(Constant);
}
