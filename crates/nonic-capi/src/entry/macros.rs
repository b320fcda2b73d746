//! The macros that turn Rust functions into C entry points.
//!
//! Each takes any number of functions. Call them with parentheses, so that rustfmt looks inside.
//!
//! ```ignore
//! export!(
//!     fn ibv_dealloc_pd(pd: *mut ibv_pd) -> ErrnoValue<()> {
//!         Err(Errno::BUSY)
//!     }
//! );
//! ```
//!
//! The return type names a failure convention and the value on success. The body gives
//! `Result<T, Errno>`, and the function becomes an `unsafe extern "C" fn`.

/// Functions that programs find by name. `exports.txt` must list each, with the same convention.
macro_rules! export {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident $parameters:tt -> $convention:ident<$value:ty> $body:block
    )+) => {$(
        register_export!($name, $convention);
        guarded! {
            call,
            #[unsafe(export_name = concat!("nonic_", stringify!($name)))]
            $(#[$attribute])*
            $visibility fn $name $parameters -> $convention<$value> $body
        }
    )+};
}

/// Functions that programs reach through a pointer in a struct.
macro_rules! slot {
    ($($functions:tt)+) => { guarded! { call, $($functions)+ } };
}

/// Slots for posting and polling. They leave cancellation on, so they must reach no cancellation point.
macro_rules! data_path_slot {
    ($($functions:tt)+) => { guarded! { call_on_data_path, $($functions)+ } };
}

/// Exports that wait for an event, and that `pthread_cancel` may unwind through.
///
/// The body runs unguarded and gives the C result. It must wait through `entry::next_event`, do any
/// other work inside `entry::guard`, and hold nothing with a destructor while it waits.
macro_rules! blocking_export {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident $parameters:tt -> $convention:ident<$value:ty> $body:block
    )+) => {$(
        register_export!($name, $convention);
        #[unsafe(export_name = concat!("nonic_", stringify!($name)))]
        $(#[$attribute])*
        $visibility unsafe extern "C-unwind" fn $name $parameters
            -> <$crate::entry::$convention as $crate::entry::Convention<$value>>::C $body
    )+};
}

macro_rules! guarded {
    ($guard:ident, $(
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident $parameters:tt -> $convention:ident<$value:ty> $body:block
    )+) => {$(
        $(#[$attribute])*
        $visibility unsafe extern "C" fn $name $parameters
            -> <$crate::entry::$convention as $crate::entry::Convention<$value>>::C
        {
            $crate::entry::$guard::<$crate::entry::$convention, $value>(move || {
                $crate::entry::explained::$guard(concat!(module_path!(), "::", stringify!($name)), move || $body)
            })
        }
    )+};
}

macro_rules! register_export {
    ($name:ident, $convention:ident) => {
        const _: $crate::entry::listed::$name = $crate::entry::$convention;
        // Only the versioned alias is to be seen from outside.
        std::arch::global_asm!(concat!(".hidden nonic_", stringify!($name)));
    };
}
