//! Devices and ports, by the names that users type.

use nonic::raw::{DeviceIndex, Layout, PortId};
use nonic::settings::Settings;

use crate::failure::Failure;

pub fn port_name(settings: &Settings, port: PortId) -> String {
    format!("{}:{}", settings.device_name.of(port.device()), port.number())
}

/// `text` may leave out the device or the number, so long as one port is left.
pub fn find_port(settings: &Settings, layout: &Layout, text: Option<&str>) -> Result<PortId, Failure> {
    let ports = layout.ports().map(|port| (port.id, port_name(settings, port.id))).collect();
    find("port", ports, text, |name, wanted| name == wanted || name.split(':').any(|part| part == wanted))
}

pub fn find_device(settings: &Settings, layout: &Layout, text: Option<&str>) -> Result<DeviceIndex, Failure> {
    let devices = layout.devices().map(|(index, _)| (index, settings.device_name.of(index))).collect();
    find("device", devices, text, |name, wanted| name == wanted)
}

fn find<T: Copy>(
    noun: &str,
    all: Vec<(T, String)>,
    text: Option<&str>,
    matches: impl Fn(&str, &str) -> bool,
) -> Result<T, Failure> {
    let wanted = text.map(|text| text.to_lowercase().replace(char::is_whitespace, "").replace('/', ":"));
    let is_meant =
        |(_, name): &&(T, String)| wanted.as_ref().is_none_or(|wanted| matches(&name.to_lowercase(), wanted));
    let list =
        |named: Vec<&(T, String)>| named.iter().map(|(_, name)| name.as_str()).collect::<Vec<_>>().join(", ");
    let meant: Vec<_> = all.iter().filter(is_meant).collect();
    Err(Failure::Usage(match meant[..] {
        [(only, _)] => return Ok(*only),
        [] if all.is_empty() => "every device of the fabric has been removed".into(),
        [] => format!(
            "there is no {noun} {:?}: the fabric has {}",
            text.unwrap_or_default(),
            list(all.iter().collect())
        ),
        _ => format!("say which {noun}: {}", list(meant)),
    }))
}
