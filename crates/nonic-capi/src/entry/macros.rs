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
        slot! {
            #[unsafe(export_name = concat!("nonic_", stringify!($name)))]
            $(#[$attribute])*
            $visibility fn $name $parameters -> $convention<$value> $body
        }
    )+};
}

/// Functions that programs reach through a pointer in a struct.
macro_rules! slot {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident ($($parameter:ident: $type:ty),* $(,)?) -> $convention:ident<$value:ty> $body:block
    )+) => {$(
        $(#[$attribute])*
        $visibility unsafe extern "C" fn $name($($parameter: $type),*) -> c_result!($convention<$value>) {
            traced!(path_of!($name), ($($parameter),*) -> $convention<$value> {
                guarded!(call, $name, $convention<$value> $body)
            })
        }
    )+};
}

/// Slots for posting and polling. They leave cancellation on, so they must reach no cancellation point.
///
/// They do not look whether tracing is on. Each has a twin that traces, which `traceable!` puts in its place.
macro_rules! data_path_slot {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident ($($parameter:ident: $type:ty),* $(,)?) -> $convention:ident<$value:ty> $body:block
    )+) => {$(
        $(#[$attribute])*
        $visibility unsafe extern "C" fn $name($($parameter: $type),*) -> c_result!($convention<$value>) {
            guarded!(call_on_data_path, $name, $convention<$value> $body)
        }

        #[allow(dead_code, non_camel_case_types, reason = "it shares the name of the function")]
        $visibility enum $name {}

        #[allow(dead_code, reason = "not every slot is worth a line")]
        impl $name {
            $visibility unsafe extern "C" fn traced($($parameter: $type),*) -> c_result!($convention<$value>) {
                traced!(path_of!($name), ($($parameter),*) -> $convention<$value> {
                    // SAFETY: the caller's promises are the same.
                    unsafe { $name($($parameter),*) }
                })
            }
        }
    )+};
}

/// A data path slot's pointer.
macro_rules! traceable {
    ($($path:ident)::+) => {
        Some(if $crate::trace::is_on() { $($path)::+::traced } else { $($path)::+ })
    };
}

/// Exports that wait for an event, and that `pthread_cancel` may unwind through.
///
/// The body runs unguarded and gives the C result. It must wait through `entry::next_event`, do any
/// other work inside `entry::guard`, and hold nothing with a destructor while it waits.
macro_rules! blocking_export {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident ($($parameter:ident: $type:ty),* $(,)?) -> $convention:ident<$value:ty> $body:block
    )+) => {$(
        register_export!($name, $convention);
        #[unsafe(export_name = concat!("nonic_", stringify!($name)))]
        $(#[$attribute])*
        $visibility unsafe extern "C-unwind" fn $name($($parameter: $type),*) -> c_result!($convention<$value>) {
            traced!(path_of!($name), ($($parameter),*) -> $convention<$value> $body)
        }
    )+};
}

macro_rules! c_result {
    ($convention:ident<$value:ty>) => {
        <$crate::entry::$convention as $crate::entry::Convention<$value>>::C
    };
}

macro_rules! path_of {
    ($name:ident) => {
        concat!(module_path!(), "::", stringify!($name))
    };
}

macro_rules! guarded {
    ($guard:ident, $name:ident, $convention:ident<$value:ty> $body:block) => {
        $crate::entry::$guard::<$crate::entry::$convention, $value>(move || {
            $crate::entry::explained::$guard(path_of!($name), move || $body)
        })
    };
}

macro_rules! traced {
    ($path:expr, ($($parameter:ident),*) -> $convention:ident<$value:ty> $body:block) => {{
        let call = $crate::trace::is_on().then(|| {
            let arguments = [$((stringify!($parameter), $crate::trace::Look::look(&$parameter))),*];
            // SAFETY: the program vouches for them as it does to the call itself.
            unsafe { $crate::trace::Call::begin($path, arguments) }
        });
        let result: c_result!($convention<$value>) = $body;
        if let Some(call) = call {
            let gives_errno = <$crate::entry::$convention as $crate::entry::Convention<$value>>::GIVES_ERRNO;
            // SAFETY: the call has just returned.
            unsafe { call.end($crate::trace::Look::look(&result), gives_errno) };
        }
        result
    }};
}

macro_rules! register_export {
    ($name:ident, $convention:ident) => {
        const _: $crate::entry::listed::$name = $crate::entry::$convention;
        // Only the versioned alias is to be seen from outside.
        std::arch::global_asm!(concat!(".hidden nonic_", stringify!($name)));
    };
}
