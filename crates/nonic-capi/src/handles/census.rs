//! Naming the objects that stand in the way of a destroy call, or that the program has left behind.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use nonic::raw::words;

use super::registry;
use crate::abi::ibv_context;
use crate::verbs::device_list;

/// As in "QP 0x001000 and the region of lkey 0x100". `address` is that of a device object.
pub fn users_of(address: usize) -> String {
    let mut users = registry::survey(|pointer, object| {
        object.uses(address).then(|| (object.header().handle, object.name(pointer)))
    });
    users.sort();
    match users.len() {
        0 => "another object, or a call in another thread".into(),
        count => words::some_of(users.into_iter().map(|(_, name)| name), count),
    }
}

/// The noun and the name of each object of the program's own, in one context or in all.
pub fn leaks(context: Option<*mut ibv_context>) -> Vec<(&'static str, String)> {
    let mut leaks = registry::survey(|pointer, object| {
        let header = object.header();
        let counts =
            !header.is_librarys.load(Relaxed) && context.is_none_or(|context| header.context == context);
        counts.then(|| (header.handle, object.noun(), object.name(pointer)))
    });
    leaks.sort();
    leaks.into_iter().map(|(_, noun, name)| (noun, name)).collect()
}

pub fn report(occasion: &str, leaks: Vec<(&'static str, String)>) {
    let mut by_noun = BTreeMap::<_, Vec<_>>::new();
    leaks.into_iter().for_each(|(noun, name)| by_noun.entry(noun).or_default().push(name));
    let describe = |(noun, names): (&str, Vec<String>)| match &names[..] {
        [only] => only.clone(),
        _ => format!("{} {noun}s (the first is {})", names.len(), names[0]),
    };
    if !by_noun.is_empty() {
        let leaks = words::listed(by_noun.into_iter().map(describe));
        device_list::strictness().report_for_process(format!("{occasion} and leaked {leaks}"));
    }
}
