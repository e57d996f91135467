//! The `rulec` command.

// Passes make many small allocations, and folding many large ones that the system's allocator would map afresh.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    rulec::command_line(std::env::args_os().collect())
}
