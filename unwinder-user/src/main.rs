fn main() -> std::process::ExitCode {
    unwinder::run_command_line()
}
