fn main() -> std::process::ExitCode {
    tortie::run()
}
