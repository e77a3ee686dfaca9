//! What differs on a terminal, and the shells' completions.

use serde_json::json;
use tortie_tests::{Datastore, Kind, Site, binary, run, run_with_input};

use crate::running::ctl;

/// All that the terminal shows, with `typed` as the input.
fn on_terminal(site: &Site, variables: &str, arguments: &str, typed: &str) -> String {
    let line =
        format!("TERM=xterm DATASTORE_TYPE=local {variables} {} {arguments}; true", binary("tortiectl").display());
    run_with_input(site.node.command("script").args(["--quiet", "--command", &line, "/dev/null"]), typed)
}

#[test]
fn colour_progress_and_questions_are_for_a_terminal_alone() {
    let site = &Site::new(Datastore::Local);
    site.objects().put_pool("pods", json!({"cidr": "10.244.0.0/24"}));
    let (bold, piped) = ("\u{1b}[1mPOOL", ctl(site, "ipam show"));
    assert!(!piped.stdout.contains('\u{1b}') && piped.stderr.is_empty(), "{piped:?}");
    let shown = on_terminal(site, "", "ipam show", "");
    assert!(shown.contains(bold) && shown.contains("Reading blocks"), "{shown:?}");
    assert!(!on_terminal(site, "NO_COLOR=1", "ipam show", "").contains(bold));

    for (typed, pools_left) in [("\n", 1), ("y\n", 0)] {
        assert!(on_terminal(site, "", "pool delete pods", typed).contains("Delete pool pods (10.244.0.0/24)"));
        assert_eq!(site.objects().list(Kind::Pool).len(), pools_left);
    }
}

#[test]
fn bash_completes_a_command() {
    let site = &Site::new(Datastore::Local);
    let ask =
        "COMP_WORDS=(tortiectl migrate from-f); COMP_CWORD=2; _tortiectl tortiectl from-f migrate; echo $COMPREPLY";
    let script = format!("{}\n{ask}", ctl(site, "completion bash").stdout);
    assert_eq!(run_with_input(&mut site.node.command("bash"), script), "from-flannel\n");
    for shell in ["zsh", "fish"] {
        assert!(run(site.node.command(binary("tortiectl")).args(["completion", shell])).contains("from-flannel"));
    }
}
