//! Sets of flags that show neither their bits nor another crate's traits.

macro_rules! flags {
    ($(#[$about:meta])* $name:ident($raw:ty) { $($(#[$doc:meta])* $flag:ident = $value:expr,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub struct $name(pub(in crate::api) $raw);

        impl $name {
            $($(#[$doc])* pub const $flag: Self = Self($value);)*

            /// Whether it has every flag that `other` has.
            pub const fn contains(self, other: Self) -> bool {
                self.0.contains(other.0)
            }
        }

        impl std::ops::BitOr for $name {
            type Output = Self;

            fn bitor(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                let all = [$((Self::$flag, stringify!($flag))),*].into_iter();
                let names: Vec<_> = all.filter(|(flag, _)| self.contains(*flag)).map(|(_, name)| name).collect();
                f.write_str(&names.join(" | "))
            }
        }
    };
}
pub(super) use flags;
