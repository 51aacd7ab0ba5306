//! Slow writers, which only inotify can tell from writers that have finished.

use std::fs::File;
use std::io::Write;

use super::*;

fn both(port: u16) -> String {
    app("a", port) + &app("b", port)
}

/// Writes the first App of two and stalls, and then finishes.
fn stall_and_finish(w: &mut Fixture, mut file: File) {
    file.write_all(app("a", 22).as_bytes()).unwrap();
    assert_eq!(w.after(LONG), ["a:1", "b:1"]);
    let problem = w.last.problems.last().unwrap();
    assert!(problem.text.contains("is still open for writing"), "{problem:?}");
    file.write_all(app("b", 22).as_bytes()).unwrap();
    assert_eq!(w.after(LONG), ["a:1", "b:1"]);
    drop(file);
    assert_eq!(w.after(DEBOUNCE * 2), ["a:22", "b:22"]);
    assert_eq!(w.last.problems, []);
}

#[test]
fn an_edit_that_stalls_at_any_byte_waits_for_its_writer() {
    let mut w = Fixture::new("", &[("a.yaml", &both(1))]);
    let mut file = File::create(w.path("a.yaml")).unwrap();
    for byte in both(22).bytes() {
        assert_eq!(w.after(DEBOUNCE_IF_TRUNCATED + REMOVAL_DELAY * 2), ["a:1", "b:1"]);
        file.write_all(&[byte]).unwrap();
    }
    drop(file);
    assert_eq!(w.after(DEBOUNCE), ["a:22", "b:22"]);
}

#[test]
fn a_writer_is_waited_for_by_whichever_name_it_has_the_file() {
    for (root, written) in
        [("d", "d/a"), ("links", "d/a"), ("links/a.yaml", "d/a"), ("d/a", "d/a"), ("d/a", "hard")]
    {
        let dir = TempDir::new().unwrap();
        let path = |name| dir.path().join(name);
        replace(&dir, "d/a", &both(1));
        fs::create_dir(path("links")).unwrap();
        symlink("../d/a", path("links/a.yaml")).unwrap();
        for name in ["hard", "d/a.yaml"] {
            fs::hard_link(path("d/a"), path(name)).unwrap();
        }
        let mut w = Fixture::start(dir, root);
        let file = File::create(w.path(written)).unwrap();
        stall_and_finish(&mut w, file);
    }
}

#[test]
fn a_file_that_is_moved_aside_and_written_anew_is_waited_for() {
    for root in ["", "a.yaml"] {
        let mut w = Fixture::new(root, &[("a.yaml", &both(1))]);
        fs::rename(w.path("a.yaml"), w.path("a.yaml~")).unwrap();
        w.after(REMOVAL_DELAY / 2);
        let file = File::create(w.path("a.yaml")).unwrap();
        stall_and_finish(&mut w, file);
    }
}

#[test]
fn a_folder_that_was_swapped_in_is_watched_too() {
    let mut w = Fixture::new("d", &[("d/a.yaml", &both(1)), ("next/a.yaml", &both(1))]);
    fs::rename(w.path("d"), w.path("old")).unwrap();
    fs::rename(w.path("next"), w.path("d")).unwrap();
    w.after(DEBOUNCE);
    let file = File::create(w.path("d/a.yaml")).unwrap();
    stall_and_finish(&mut w, file);
}

#[test]
fn a_writer_that_began_before_the_start_is_waited_for_from_its_next_write() {
    let dir = TempDir::new().unwrap();
    let mut file = File::create(dir.path().join("a.yaml")).unwrap();
    file.write_all(app("a", 1).as_bytes()).unwrap();
    let mut w = Fixture::start(dir, "");
    let b = app("b", 1234);
    let (most, end) = b.split_at(b.len() - 3);
    file.write_all(most.as_bytes()).unwrap();
    assert_eq!(w.after(LONG), ["a:1"]);
    file.write_all(end.as_bytes()).unwrap();
    drop(file);
    assert_eq!(w.after(DEBOUNCE), ["a:1", "b:1234"]);
}

#[test]
fn a_writer_holds_up_neither_other_files_nor_one_that_replaces_its_own() {
    for root in ["", "a.yaml"] {
        let mut w = Fixture::new(root, &[("a.yaml", &app("a", 1))]);
        let mut file = File::create(w.path("a.yaml")).unwrap();
        file.write_all(b"---\n").unwrap();
        w.after(LONG);
        w.write("a.yaml", &app("a", 2));
        file.write_all(b"kind").unwrap();
        assert_eq!(w.after(DEBOUNCE), ["a:2"]);
        assert_eq!(w.last.problems, []);
    }
    let mut w = Fixture::new("", &[("a.yaml", &both(1)), ("c.yaml", &app("c", 1))]);
    let _stalled = File::create(w.path("c.yaml")).unwrap();
    fs::write(w.path("a.yaml"), app("b", 22)).unwrap();
    assert_eq!(w.after(DEBOUNCE + REMOVAL_DELAY), ["b:22", "c:1"]);
}

#[test]
fn among_many_files_a_write_in_place_is_seen_at_once() {
    let mut w = Fixture::new("", &[]);
    (0..1000).for_each(|n| w.write(&format!("{n:03}.yaml"), &app(&format!("a{n}"), 1)));
    assert_eq!(w.after(DEBOUNCE).len(), 1000);
    fs::write(w.path("000.yaml"), app("a0", 22)).unwrap();
    assert_eq!(w.after(DEBOUNCE)[0], "a0:22");
}

#[test]
fn an_edit_whose_time_is_set_afterwards_has_no_writer_to_wait_for() {
    for root in ["", "a.yaml"] {
        let mut w = Fixture::new(root, &[("a.yaml", &app("a", 1))]);
        fs::write(w.path("a.yaml"), app("a", 22)).unwrap();
        File::open(w.path("a.yaml")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        assert_eq!(w.after(DEBOUNCE), ["a:22"]);
    }
}
