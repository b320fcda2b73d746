//! Says in one line what clap would say in a paragraph.

use std::error::Error as _;

use clap::error::{ContextKind, Error, ErrorKind};

use crate::failure::Failure;

/// Exits instead if the user is to be shown the help or the version.
pub fn explain(error: Error) -> Failure {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (argument, value) = (context(ContextKind::InvalidArg), context(ContextKind::InvalidValue));
    // clap names a known flag with its placeholder, as in `--link <LINK>`.
    let flag = argument.split([' ', '[']).next().unwrap_or_default();
    let advice = |kind| match context(kind).as_str() {
        "" => "see nonic --help".to_owned(),
        similar => format!("did you mean {}?", similar.replace(", ", " or ")),
    };
    Failure::Usage(match (error.kind(), error.source()) {
        (ErrorKind::DisplayHelp | ErrorKind::DisplayVersion, _) => error.exit(),
        (ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand, _) => error.exit(),
        (ErrorKind::UnknownArgument, _) => {
            format!("unknown argument {argument:?}: {}", advice(ContextKind::SuggestedArg))
        }
        (ErrorKind::InvalidSubcommand, _) => {
            let command = context(ContextKind::InvalidSubcommand);
            format!("unknown command {command:?}: {}", advice(ContextKind::SuggestedSubcommand))
        }
        (ErrorKind::MissingSubcommand, _) => {
            format!("a command is missing: see {} --help", context(ContextKind::InvalidSubcommand))
        }
        (ErrorKind::MissingRequiredArgument, _) => format!("{argument} is missing: see nonic --help"),
        (ErrorKind::InvalidValue, _) if value.is_empty() => format!("{flag} needs a value"),
        (ErrorKind::InvalidValue, _) => {
            format!("{flag}: {value:?} is not one of {}", context(ContextKind::ValidValue))
        }
        (ErrorKind::ValueValidation, Some(cause)) => format!("{flag}: {cause}"),
        (kind, _) => format!("{kind}: see nonic --help"),
    })
}
