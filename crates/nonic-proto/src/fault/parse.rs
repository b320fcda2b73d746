//! Reading a specification, such as `drop=2%, delay=5ms, fail=write:rem_access_err@3`.

use std::str::FromStr;

use super::names::{self, ERRNOS, KEYS, Key, Names, REBUFFS, STATUSES, SUBJECTS, Subject, VICTIMS};
use super::{Effect, Faults, Rebuff, RequestKind, Rule, When, values};
use crate::cm::RejectReason;

const MOST_BYTES: usize = 4096;
const MOST_RULES: usize = 32;

/// It reads: `text` is not `expected`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadFault {
    pub text: String,
    pub expected: String,
}

pub(super) type Result<T> = std::result::Result<T, BadFault>;

pub(super) fn refuse<T>(text: &str, expected: impl Into<String>) -> Result<T> {
    Err(BadFault { text: text.into(), expected: expected.into() })
}

impl FromStr for Faults {
    type Err = BadFault;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MOST_BYTES {
            return refuse(text, format!("a fault specification, which has at most {MOST_BYTES} bytes"));
        }
        // An environment file keeps the quotes that a shell would take off.
        let text = text.trim().trim_matches(['"', '\'']);
        let (mut faults, mut seen) = (Self::default(), Vec::new());
        if ["off", "none"].contains(&text.trim().to_lowercase().as_str()) {
            return Ok(faults);
        }
        for item in items(text) {
            let (key, value) = split_item(&item)?;
            let rules = faults.rules.len();
            faults.set(key, &value)?;
            if faults.rules.len() == rules && seen.contains(&key) {
                return refuse(&item, "the first of its kind: give it once");
            }
            if faults.rules.len() > MOST_RULES {
                return refuse(&item, format!("among the first {MOST_RULES} verbs faults, and no more fit"));
            }
            seen.push(key);
        }
        Ok(faults)
    }
}

/// A space parts two items too, where what follows it can only be a key.
fn items(text: &str) -> Vec<String> {
    let mut items = Vec::new();
    for part in text.split([',', ';', '\n']) {
        let (words, mut current): (Vec<_>, _) = (part.split_whitespace().collect(), String::new());
        for (place, word) in words.iter().enumerate() {
            let (name, rest) = split_name(word);
            let following =
                if rest.is_empty() { words.get(place + 1).copied().unwrap_or_default() } else { rest };
            let is_key = following.starts_with('=') || names::find(KEYS, name).is_some();
            if !name.is_empty() && is_key && !current.is_empty() && !current.ends_with(['=', ':', '@']) {
                items.push(std::mem::take(&mut current));
            }
            current.extend([if current.is_empty() { "" } else { " " }, word]);
        }
        items.extend((!current.is_empty()).then_some(current));
    }
    items
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|letter: char| !letter.is_alphabetic() && letter != '_').unwrap_or(text.len()))
}

/// The value comes in lower case, and with no spaces.
fn split_item(item: &str) -> Result<(Key, String)> {
    let (name, rest) = split_name(item);
    if name.is_empty() {
        let is_number = item.starts_with(|letter: char| letter.is_ascii_digit());
        let advice = if is_number {
            "a comma parts two faults, so write 0.5 with a point"
        } else {
            "write one as drop=2%"
        };
        return refuse(item, format!("a fault: {advice}"));
    }
    let key = look_up(KEYS, name, "a fault")?;
    let rest = rest.trim_start();
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest);
    let words: Vec<_> = value.split_whitespace().collect();
    let is_digit = |letter: char| letter.is_ascii_digit();
    if words.windows(2).any(|pair| pair[0].ends_with(is_digit) && pair[1].starts_with(is_digit)) {
        return refuse(value.trim(), "one value: take the space out of the number");
    }
    Ok((key, words.concat().to_lowercase()))
}

fn look_up<T: Copy>(known: Names<T>, word: &str, kind: &str) -> Result<T> {
    let unknown = || refuse(word, format!("{kind}: the nearest is {}", names::nearest(known, word)));
    names::find(known, word).map_or_else(unknown, Ok)
}

impl Faults {
    fn set(&mut self, key: Key, value: &str) -> Result<()> {
        let name = names::name_of(KEYS, key).unwrap_or_default();
        if value.is_empty() && !matches!(key, Key::Partition | Key::Rnr) {
            return refuse(name, format!("complete: give it a value, as in {name}={}", example(key)));
        }
        match key {
            Key::Drop => self.drop = values::chance(value)?,
            Key::Reorder => self.reorder = values::chance(value)?,
            Key::Duplicate => self.duplicate = values::chance(value)?,
            Key::Corrupt => self.corrupt = values::chance(value)?,
            Key::Delay => self.delay = values::delay(value)?,
            Key::Partition => self.partition = values::partition(value)?,
            Key::Seed => self.seed = Some(values::seed(value)?),
            Key::Rnr => {
                let when = values::when(value.strip_prefix('@').unwrap_or(value))?;
                self.rules.push(Rule { effect: Effect::NotReady, when })
            }
            Key::Fail => self.rules.push(rule(value, failure)?),
            Key::Fatal => self.rules.push(rule(value, fatal)?),
            Key::Connect => self.rules.push(rule(value, rebuff)?),
        }
        Ok(())
    }
}

fn example(key: Key) -> &'static str {
    match key {
        Key::Delay => "5ms",
        Key::Fail => "write:rem_access_err@3",
        Key::Fatal => "qp@100",
        Key::Connect => "reject",
        Key::Seed => "3",
        _ => "2%",
    }
}

/// `WHAT`, `WHAT:HOW`, or either with `@WHEN`.
fn rule(value: &str, effect: fn(&str, Option<&str>) -> Result<Effect>) -> Result<Rule> {
    let (subject, when) =
        value.split_once('@').map_or((value, None), |(subject, when)| (subject, Some(when)));
    if when == Some("") {
        return refuse(value, "complete: say when after the @, as in @3");
    }
    let (what, how) = subject.split_once(':').map_or((subject, None), |(what, how)| (what, Some(how)));
    Ok(Rule { effect: effect(what, how)?, when: when.map_or(Ok(When::Always), values::when)? })
}

fn failure(what: &str, how: Option<&str>) -> Result<Effect> {
    Ok(match look_up(SUBJECTS, what, "a request or a call that can be made to fail")? {
        Subject::Request(kind) => {
            let usual =
                if kind == RequestKind::Receive { names::LOCAL_PROTECTION } else { names::RETRY_EXCEEDED };
            let status = how.map(|how| named_or_numbered(STATUSES, how, "the status of a failed request"));
            Effect::FailRequest(kind, status.unwrap_or(Ok(usual))?)
        }
        Subject::Call(call) => {
            let errno = how.map(|how| match how.parse() {
                Ok(number @ 1..=libc::EHWPOISON) => Ok(number),
                _ => named_or_numbered(ERRNOS, how, "an errno"),
            });
            Effect::FailCall(call, errno.unwrap_or(Ok(call.usual_errno()))?)
        }
    })
}

fn named_or_numbered<T: Copy + Into<i64>>(known: Names<T>, word: &str, kind: &str) -> Result<T> {
    let Ok(number) = word.parse::<i64>() else { return look_up(known, word, kind) };
    match known.iter().min_by_key(|(_, value)| number.abs_diff((*value).into())) {
        Some((_, value)) if (*value).into() == number => Ok(*value),
        Some((name, value)) => refuse(word, format!("{kind}: the nearest is {}, {name}", (*value).into())),
        None => refuse(word, kind),
    }
}

fn fatal(what: &str, how: Option<&str>) -> Result<Effect> {
    let victim = look_up(VICTIMS, what, "qp, cq or device")?;
    how.map_or(Ok(Effect::Fatal(victim)), |how| {
        refuse(how, format!("part of fatal={what}: write {what}@100"))
    })
}

fn rebuff(what: &str, how: Option<&str>) -> Result<Effect> {
    Ok(Effect::FailConnection(match (look_up(REBUFFS, what, "reject or timeout")?, how) {
        (true, None) => Rebuff::Reject(RejectReason::Consumer.code()),
        (true, Some(reason)) => match reason.parse() {
            Ok(code @ 1..) => Rebuff::Reject(code),
            _ => {
                return refuse(reason, "the reason of a rejection: use a number from 1 to 65535, such as 28");
            }
        },
        (false, None) => Rebuff::Timeout,
        (false, Some(how)) => return refuse(how, "part of connect=timeout: write timeout@2"),
    }))
}
