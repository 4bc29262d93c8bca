//! What every command has in common, checked over the whole command line. docs/together.md states it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use clap::{Arg, Command, CommandFactory};

use crate::Cli;

/// Each command that does something, by its words.
fn commands() -> Vec<(String, Command)> {
    let (mut open, mut all) = (vec![(String::new(), Cli::command())], Vec::new());
    open[0].1.build();
    while let Some((words, command)) = open.pop() {
        let shown = command
            .get_subcommands()
            .filter(|it| !it.is_hide_set() && it.get_name() != "help");
        open.extend(shown.map(|it| {
            (
                format!("{words} {}", it.get_name()).trim().to_owned(),
                it.clone(),
            )
        }));
        if !command.is_subcommand_required_set() {
            all.push((words, command));
        }
    }
    all
}

/// The keys that come with several values.
fn clashes(pair: impl Fn(&Arg) -> Option<(String, String)>) -> BTreeMap<String, BTreeSet<String>> {
    let mut seen = BTreeMap::<_, BTreeSet<_>>::new();
    for (_, command) in commands() {
        for (key, value) in command.get_arguments().filter_map(&pair) {
            seen.entry(key).or_default().insert(value);
        }
    }
    seen.retain(|_, values| values.len() > 1);
    seen
}

fn value_name(flag: &Arg) -> String {
    let names = flag
        .get_value_names()
        .filter(|_| flag.get_action().takes_values());
    names.map(|it| it[0].to_string()).unwrap_or_default()
}

#[test]
fn every_command_that_ends_by_itself_has_json() {
    let lacks_it = |command: &Command| {
        command
            .get_arguments()
            .all(|it| it.get_long() != Some("json"))
    };
    let without = BTreeSet::from_iter(
        commands()
            .into_iter()
            .filter(|it| lacks_it(&it.1))
            .map(|it| it.0),
    );
    assert_eq!(
        Vec::from_iter(without),
        ["completions", "guard run", "manpages", "serve", "top"]
    );
}

#[test]
fn a_flag_has_one_short_form_and_a_short_form_one_flag() {
    let long = |it: &Arg| it.get_long().map(str::to_owned);
    let short = |it: &Arg| it.get_short().map(String::from);
    assert_eq!(
        clashes(|it| Some((long(it)?, short(it).unwrap_or_default()))),
        [].into()
    );
    assert_eq!(clashes(|it| short(it).zip(long(it))), [].into());
}

#[test]
fn a_flag_takes_the_same_kind_of_value_everywhere() {
    let mut clashes = clashes(|it| Some((it.get_long()?.to_owned(), value_name(it))));
    // What is bad enough depends on what the command handles.
    clashes.remove("fail-on");
    assert_eq!(clashes, [].into());
}

#[test]
fn every_flag_is_explained_and_one_in_microseconds_says_so() {
    for (words, command) in commands() {
        for flag in command.get_arguments() {
            let name = flag.get_long().unwrap_or_default();
            assert!(flag.get_help().is_some(), "{words} {name}");
            assert_eq!(
                name.ends_with("-us"),
                value_name(flag) == "MICROSECONDS",
                "{words} --{name}"
            );
        }
    }
}

#[test]
fn the_readme_lists_each_page_and_their_plain_commands_are_accepted() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let readme = fs::read_to_string(top.join("README.md")).unwrap();
    let mut checked = 0;
    for page in fs::read_dir(top.join("docs")).unwrap().flatten() {
        let name = page.file_name().into_string().unwrap();
        if !name.ends_with(".md") {
            continue;
        }
        assert!(readme.contains(&format!("(docs/{name}")), "{name}");
        let text = fs::read_to_string(page.path()).unwrap();
        let blocks = text.split("```sh").skip(1);
        let lines = blocks.flat_map(|it| it.split("```").next().unwrap().lines());
        let commands = lines.map(|it| it.split(['#', '>', '|', '&']).next().unwrap().trim());
        // Quotes and substitutions would take a shell.
        let is_plain = |it: &&str| it.starts_with("skvm ") && !it.contains(['"', '\'', '$', '\\']);
        for command in commands.filter(is_plain) {
            // A plot's folder must exist, and tests run in their crate's.
            let command = command.replace(" docs/", " ../../docs/");
            if let Err(error) = Cli::command().try_get_matches_from(command.split_whitespace()) {
                assert!(!error.use_stderr(), "{name}: {command}: {error}");
            }
            checked += 1;
        }
    }
    assert!(checked > 50, "only {checked} commands were found");
}
