use std::process::ExitCode;

fn main() -> ExitCode {
    nonic_bench::run().unwrap_or_else(|error| {
        eprintln!("nonic-bench: {error:#}");
        ExitCode::FAILURE
    })
}
