//! What a user can choose, and the `NONIC_*` variables that carry it into a program.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use nonic_agent::FabricId;

/// The names of the environment variables.
pub mod variable {
    pub const FABRIC: &str = "NONIC_FABRIC";
    pub const LINK: &str = "NONIC_LINK";
    pub const DEVICE_NAME: &str = "NONIC_DEVICE_NAME";
    pub const TWO_COPY: &str = "NONIC_TWO_COPY";
    pub const NO_PTRACER: &str = "NONIC_NO_PTRACER";
    pub const AGENT: &str = "NONIC_AGENT";
}

/// How a process joins a fabric.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    pub fabric: FabricName,
    pub link: Link,
    pub device_name: DeviceName,
    /// Never copy straight to or from another process, and let none do so to this one.
    pub two_copy: Switch,
    /// Leave Yama's ptrace restriction as it is.
    pub no_ptracer: Switch,
    /// The `nonic` executable that runs the agent when the fabric has none.
    pub agent: Option<PathBuf>,
}

impl Settings {
    /// Reads the `NONIC_*` variables. One that is unset or blank has its default.
    pub fn from_env() -> Result<Self, BadVariable> {
        Ok(Self {
            fabric: read(variable::FABRIC)?,
            link: read(variable::LINK)?,
            device_name: read(variable::DEVICE_NAME)?,
            two_copy: read(variable::TWO_COPY)?,
            no_ptracer: read(variable::NO_PTRACER)?,
            agent: std::env::var_os(variable::AGENT).filter(|path| !path.is_empty()).map(PathBuf::from),
        })
    }

    /// Programs whose devices are of different kinds are on different fabrics.
    #[doc(hidden)]
    pub fn fabric_id(&self) -> FabricId {
        FabricId::new(format!("{}/{}", self.link, self.fabric))
    }
}

/// Reads one variable, with its default when it is unset or blank.
pub fn read<T: FromStr<Err = BadValue> + Default>(name: &'static str) -> Result<T, BadVariable> {
    let value = std::env::var_os(name).unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => Ok(T::default()),
        text => text.parse().map_err(|cause| BadVariable { name, cause }),
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{name}: {cause}")]
pub struct BadVariable {
    name: &'static str,
    cause: BadValue,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct BadValue {
    text: String,
    expected: &'static str,
}

impl BadValue {
    fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.chars().take(80).collect(), expected }
    }
}

/// What the device says it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Link {
    #[default]
    InfiniBand,
    Roce,
}

impl FromStr for Link {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match text.to_lowercase().replace([' ', '\t', '-', '_'], "").as_str() {
            "ib" | "infiniband" => Ok(Self::InfiniBand),
            "roce" | "rocev2" | "roce2" => Ok(Self::Roce),
            _ => Err(BadValue::new(text, "a supported link: use ib or roce")),
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "ib",
            Self::Roce => "roce",
        })
    }
}

/// Programs meet only if their fabric has the same name. Letter case does not count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FabricName(String);

impl Default for FabricName {
    fn default() -> Self {
        Self("default".into())
    }
}

impl FromStr for FabricName {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        // The name is part of a socket address, which holds 107 bytes.
        let name = text.trim().to_lowercase();
        if (1..=64).contains(&name.len()) && !name.contains(char::is_control) {
            Ok(Self(name))
        } else {
            Err(BadValue::new(text, "a fabric name: use 1 to 64 bytes of printable text"))
        }
    }
}

impl fmt::Display for FabricName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The name that programs see in the device list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceName(String);

impl Default for DeviceName {
    fn default() -> Self {
        Self("nonic0".into())
    }
}

impl FromStr for DeviceName {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        // Programs put the name in paths, and `ibv_device` holds 63 bytes of it.
        let name = text.trim();
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        if (1..=63).contains(&name.len()) && plain && !name.starts_with('.') {
            Ok(Self(name.into()))
        } else {
            Err(BadValue::new(text, "a device name: use 1 to 63 letters, digits, '_', '-' or inner '.'"))
        }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A setting that is on or off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switch(pub bool);

impl FromStr for Switch {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match text.trim().to_lowercase().as_str() {
            "1" | "on" | "true" | "yes" | "y" => Ok(Self(true)),
            "0" | "off" | "false" | "no" | "n" => Ok(Self(false)),
            _ => Err(BadValue::new(text, "on or off: use 1 or 0")),
        }
    }
}

impl fmt::Display for Switch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", u8::from(self.0))
    }
}
