use super::{
    Arrival::{Again, Astray, Next},
    *,
};

fn place(offset: i64, epoch: i32) -> Place {
    let epoch = Some(epoch);
    Place { offset, epoch }
}

fn record(offset: i64, epoch: i32) -> Sighting {
    Sighting {
        offset,
        epoch: Some(epoch),
        ..Sighting::default()
    }
}

/// Has read up to offset 10, in epoch 1.
fn at_ten() -> Continuity {
    Continuity::new(Landmarks {
        next: place(10, 1),
        record: Some(record(9, 1)),
        ..Landmarks::default()
    })
}

fn gaps(continuity: &Continuity) -> Vec<(i64, Option<i64>)> {
    continuity.gaps.iter().map(|g| (g.first, g.end)).collect()
}

#[test]
fn a_jump_is_a_gap_only_as_far_as_the_log_has_lost_unhandled_offsets() {
    let gaps_after_jump = |handled_until, log_start, to| {
        let mut continuity = at_ten();
        (continuity.handled_until, continuity.log_start) = (handled_until, log_start);
        assert_eq!(continuity.received(10, 10, record(to, 1)), Next);
        gaps(&continuity)
    };
    assert_eq!(gaps_after_jump(0, 10, 50), []);
    assert_eq!(gaps_after_jump(0, 30, 50), [(10, Some(30))]);
    assert_eq!(gaps_after_jump(20, 50, 50), [(20, Some(50))]);
    assert_eq!(gaps_after_jump(50, 50, 50), []);
    assert_eq!(gaps_after_jump(0, 11, 11), [(10, Some(11))]);
    // Fetched before they were deleted.
    assert_eq!(gaps_after_jump(0, 99, 10), []);
    assert_eq!(gaps_after_jump(0, 99, 11), []);
}

#[test]
fn a_jump_into_another_epoch_is_believed_only_the_second_time() {
    let mut continuity = at_ten();
    assert_eq!(continuity.received(10, 10, record(90, 3)), Astray(10));
    assert_eq!(continuity.received(10, 10, record(12, 1)), Next);
    assert!(!continuity.passed(13, place(15, 2)));
    assert!(continuity.passed(13, place(15, 2)));
    assert_eq!(continuity.received(15, 15, record(20, 2)), Next);
    assert_eq!(continuity.received(21, 21, record(21, 3)), Next);
    assert_eq!(gaps(&continuity), []);

    continuity.forget_below(10);
    let epochs = [10, 13, 15, 21, 22].map(|offset| continuity.epoch_below(offset));
    assert_eq!(epochs, [1, 1, 2, 2, 3].map(Some));
}

#[test]
fn after_a_seek_the_furthest_record_tells_whether_the_log_is_the_same() {
    let arrival = |record| {
        let mut continuity = at_ten();
        assert_eq!(continuity.seek_target(10), place(9, 1));
        (continuity.just_sought, continuity.log_start) = (true, 2);
        (
            continuity.received(10, 10, record),
            continuity.offsets_reused,
        )
    };
    let other = Sighting {
        size: 1,
        ..record(9, 1)
    };
    assert_eq!(arrival(record(9, 1)), (Again, false));
    assert_eq!(arrival(record(10, 1)), (Next, false));
    assert_eq!(arrival(record(9, 2)), (Next, true));
    assert_eq!(arrival(record(5, 2)), (Next, true));
    assert_eq!(arrival(other), (Astray(2), true));
    assert_eq!(arrival(record(5, 1)), (Astray(2), true));
}

#[test]
fn a_new_epoch_below_an_earlier_end_is_a_gap_for_the_next_owner_too() {
    for (first_of_epoch, expected) in [(50, vec![]), (40, vec![(40, Some(50))])] {
        let mut earlier = at_ten();
        earlier.saw_log_end(place(50, 1), 10);
        earlier.saw_log_end(place(70, 2), 10);
        let mut next = Continuity::new(earlier.landmarks(10, None));
        for offset in 10..70 {
            let epoch = if offset < first_of_epoch { 1 } else { 2 };
            assert_eq!(next.received(offset, offset, record(offset, epoch)), Next);
        }
        assert_eq!(gaps(&next), expected);
    }
}

#[test]
fn each_of_two_truncations_ahead_is_a_gap() {
    let mut continuity = at_ten();
    for (end, epoch) in [(20, 1), (30, 2), (40, 3)] {
        continuity.saw_log_end(place(end, epoch), 10);
    }
    for (offsets, epoch) in [(10..15, 1), (15..25, 2), (25..40, 3)] {
        for offset in offsets {
            continuity.received(offset, offset, record(offset, epoch));
        }
    }
    assert_eq!(gaps(&continuity), [(15, Some(20)), (25, Some(30))]);
}

#[test]
fn a_seek_back_survives_a_deletion_and_gives_way_to_damage_behind_its_record() {
    let mut continuity = at_ten();
    continuity.sought(10);
    continuity.saw_log_start(10);
    assert_eq!(continuity.received(10, 10, record(9, 1)), Again);
    assert_eq!(gaps(&continuity), []);

    let mut continuity = at_ten();
    continuity.sought(11);
    assert_eq!(continuity.received(11, 11, record(9, 1)), Again);
    assert!(continuity.give_up_on_furthest());
    assert_eq!(continuity.seek_target(11), place(11, 1));
    continuity.sought(11);
    assert!(!continuity.give_up_on_furthest());
}

#[test]
fn the_next_owner_does_not_find_the_same_lost_end_again() {
    let mut continuity = Continuity::new(Landmarks {
        next: place(10, 1),
        record: Some(record(50, 1)),
        ..Landmarks::default()
    });
    assert_eq!(continuity.log_end, place(51, 1));
    continuity.lost_unread(30, 51);
    let next_owner = Continuity::new(continuity.landmarks(10, None));
    assert_eq!(next_owner.log_end, place(30, 1));
}

#[test]
fn a_fall_back_to_the_start_after_damage_is_no_truncation() {
    for knows_epoch in [true, false] {
        let mut continuity = at_ten();
        if !knows_epoch {
            continuity.passed_unread(9);
        }
        continuity.met_damage = true;
        for _ in 0..3 {
            continuity.sought(10);
            assert_eq!(continuity.received(10, 10, record(0, 1)), Astray(10));
        }
        assert_eq!(continuity.received(10, 10, record(10, 1)), Next);
        assert_eq!(gaps(&continuity), []);
        continuity.received(11, 11, record(0, 1));
        assert_eq!(gaps(&continuity), [(11, None)]);
    }

    let replaced = Sighting {
        size: 1,
        ..record(9, 1)
    };
    for proof in [replaced, record(5, 2)] {
        let mut continuity = at_ten();
        continuity.met_damage = true;
        continuity.received(10, 10, proof);
        assert_eq!(gaps(&continuity), [(10, None)]);
    }
}

#[test]
fn the_first_unfinished_record_tells_each_later_owner_whether_the_log_is_the_same() {
    let other = Sighting {
        size: 1,
        ..record(10, 1)
    };
    for (first, arrival) in [(record(10, 1), Next), (other, Astray(0))] {
        let mut earlier = at_ten();
        for offset in 10..20 {
            earlier.received(10, offset, record(offset, 1));
        }
        let has_read_nothing = Continuity::new(earlier.landmarks(10, Some(record(10, 1))));
        let mut next = Continuity::new(has_read_nothing.landmarks(10, None));
        assert_eq!(next.received(10, 10, first), arrival);
    }
}

#[test]
fn a_log_that_is_cut_after_a_skip_does_not_bring_back_forgotten_records() {
    let old = |offset| Sighting {
        time: Some(1000),
        ..record(offset, 1)
    };
    let mut earlier = at_ten();
    earlier.received(10, 10, old(10));
    earlier.passed_unread(19);
    let mut next = Continuity::new(earlier.landmarks(20, None));
    next.start_over(20, 0);
    assert_eq!(next.received(0, 0, old(0)), Arrival::Forgotten);
}
