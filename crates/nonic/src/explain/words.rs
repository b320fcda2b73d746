//! What explanations call things. The names are those that a programmer finds in libibverbs.

use nonic_proto::subnet::PortId;
use nonic_proto::{Atomic, Operation, Tag, Transport};

use crate::verbs::completion::Status;
use crate::verbs::context::AsyncKind;
use crate::verbs::qp::attributes::State;
use crate::verbs::work::Work;

/// Escapes whatever could move a terminal's cursor, end the line or turn its text round.
pub fn printable(text: &str) -> String {
    let is_plain = |letter: char| "\"'\\".contains(letter) || letter.escape_debug().len() == 1;
    text.chars().fold(String::new(), |mut safe, letter| {
        if is_plain(letter) {
            safe.push(letter)
        } else {
            safe.extend(letter.escape_debug())
        }
        safe
    })
}

/// As in "1 byte" and "2 bytes".
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn bytes(count: impl Into<u64>) -> String {
    counted(count, "byte")
}

/// As in "a, b and c".
pub fn listed(items: impl IntoIterator<Item = String>) -> String {
    let mut items: Vec<_> = items.into_iter().collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

/// The first few of `count` items, as in "a, b, c and 5 more".
pub fn some_of(items: impl Iterator<Item = String>, count: usize) -> String {
    const SHOWN: usize = 4;
    listed(items.take(SHOWN).chain((count > SHOWN).then(|| format!("{} more", count - SHOWN))))
}

pub fn flags<F: bitflags::Flags>(prefix: &str, flags: F) -> String {
    let name = |own| if own == "WINDOW_BIND" { "MW_BIND" } else { own };
    listed(flags.iter_names().map(|(own, _)| format!("{prefix}{}", name(own))))
}

/// Programs have their own names for devices.
pub fn port(id: PortId) -> String {
    format!("port {} of device {}", id.number(), id.device().0)
}

pub fn state(state: State) -> String {
    if state == State::Error { "ERR".into() } else { format!("{state:?}").to_uppercase() }
}

pub fn transport(transport: Transport) -> String {
    format!("{transport:?}").to_uppercase()
}

pub fn work(work: Work) -> &'static str {
    match work {
        Work::Transfer(Operation::Send(None)) => "SEND",
        Work::Transfer(Operation::Send(Some(Tag::Immediate(_)))) => "SEND with immediate",
        Work::Transfer(Operation::Send(Some(Tag::Invalidate(_)))) => "SEND with invalidate",
        Work::Transfer(Operation::Write(_, None)) => "RDMA WRITE",
        Work::Transfer(Operation::Write(_, Some(_))) => "RDMA WRITE with immediate",
        Work::Transfer(Operation::Read(_)) => "RDMA READ",
        Work::Transfer(Operation::Atomic(_, Atomic::CompareSwap { .. })) => "compare-and-swap",
        Work::Transfer(Operation::Atomic(_, Atomic::FetchAdd(_))) => "fetch-and-add",
        Work::Transfer(Operation::Atomic(_, Atomic::Write(_))) => "atomic write",
        Work::Bind(_) => "window bind",
        Work::Invalidate(_) => "local invalidate",
    }
}

pub fn status(status: Status) -> &'static str {
    match status {
        Status::Success => "SUCCESS",
        Status::LocalLength => "LOC_LEN_ERR",
        Status::LocalQpOperation => "LOC_QP_OP_ERR",
        Status::LocalProtection => "LOC_PROT_ERR",
        Status::Flushed => "WR_FLUSH_ERR",
        Status::WindowBind => "MW_BIND_ERR",
        Status::BadResponse => "BAD_RESP_ERR",
        Status::LocalAccess => "LOC_ACCESS_ERR",
        Status::RemoteInvalidRequest => "REM_INV_REQ_ERR",
        Status::RemoteAccess => "REM_ACCESS_ERR",
        Status::RemoteOperation => "REM_OP_ERR",
        Status::RetryExceeded => "RETRY_EXC_ERR",
        Status::RnrRetryExceeded => "RNR_RETRY_EXC_ERR",
        Status::RemoteAbort => "REM_ABORT_ERR",
        Status::Fatal => "FATAL_ERR",
        Status::ResponseTimeout => "RESP_TIMEOUT_ERR",
        Status::General => "GENERAL_ERR",
    }
}

/// None for an event that is no failure of a QP.
pub fn fatal_event(kind: AsyncKind) -> Option<&'static str> {
    match kind {
        AsyncKind::QpFatal => Some("IBV_EVENT_QP_FATAL"),
        AsyncKind::QpInvalidRequest => Some("IBV_EVENT_QP_REQ_ERR"),
        AsyncKind::QpAccessViolation => Some("IBV_EVENT_QP_ACCESS_ERR"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_command_the_terminal() {
        let name = "it's \"é\"\\\u{1b}[2J\n\u{9b}\u{202e}";
        assert_eq!(super::printable(name), r#"it's "é"\\u{1b}[2J\n\u{9b}\u{202e}"#);
    }
}
