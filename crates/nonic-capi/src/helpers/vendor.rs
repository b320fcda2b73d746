//! What vendor libraries such as libmlx5 use as they load and as they find that a device is not theirs.

use std::sync::atomic::AtomicBool;

/// The one export that is data. rustc exports it, with no version, like the other private names.
#[unsafe(export_name = "verbs_allow_disassociate_destroy")]
static ALLOW_DISASSOCIATE_DESTROY: AtomicBool = AtomicBool::new(false);

/// The caller cleans up its own arguments, so they need not be declared.
macro_rules! ignore_calls_to {
    ($($name:ident),+) => {
        export!($(fn $name() -> Void<()> { Ok(()) })+);
    };
}

ignore_calls_to!(
    __verbs_log,
    verbs_register_driver_34,
    verbs_register_driver_57,
    verbs_register_driver_59,
    verbs_register_driver_64,
    verbs_register_driver_65
);
