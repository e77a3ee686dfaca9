//! Where a move has got to, told from the two stores' notes alone. Pure.

use tortie_datastore::moving::{Note, Stage};

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Kubernetes,
    #[value(name = "etcdv3", alias = "etcd")]
    Etcd,
}

impl Kind {
    pub fn other(self) -> Self {
        if self == Self::Etcd { Self::Kubernetes } else { Self::Etcd }
    }
}

/// What is left to do for the cluster to be on a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Copy to it and switch, however far an earlier run had got with that.
    Copy,
    /// It has never stopped being the one in use: call off the copy from it.
    CallOff,
    /// It has all the data: see that the other forwards to it, and that the install names it.
    Finish,
}

pub struct Notes<'a> {
    pub kubernetes: Option<&'a Note>,
    pub etcd: Option<&'a Note>,
}

impl Notes<'_> {
    fn stage(&self, kind: Kind) -> Option<Stage> {
        (if kind == Kind::Etcd { self.etcd } else { self.kubernetes }).map(|note| note.stage)
    }

    /// Whether each was written for the other.
    pub fn are_paired(&self) -> bool {
        self.kubernetes.zip(self.etcd).is_some_and(|(one, other)| one.pair == other.pair)
    }

    pub fn work_towards(&self, to: Kind) -> Result<Work> {
        use Stage::{Arrived, Filling, Leaving, Left};
        let refuse = |text: &str| Err(Error::Refused(text.to_owned()));
        match (self.stage(to.other()), self.stage(to)) {
            (Some(Leaving | Left), Some(Arrived)) | (Some(Left), Some(Leaving)) if self.are_paired() => {
                Ok(Work::Finish)
            }
            (Some(Leaving), Some(Filling)) if self.are_paired() => Ok(Work::Copy),
            (None | Some(Arrived), None | Some(Filling | Left)) => Ok(Work::Copy),
            (Some(Filling), _) => refuse("a move the other way is under way; finish it, or pass --rollback"),
            (Some(Arrived), Some(Leaving)) if self.are_paired() => {
                refuse("a move the other way has switched already; finish it first, or pass --rollback")
            }
            _ => refuse(
                "this etcd is not the one that the cluster's last move was made with, or it has been wiped or restored \
                 since; leave the etcd flags out, or name that one",
            ),
        }
    }

    /// The store to go back to. A rollback is carried on, and never itself rolled back.
    pub fn rollback(&self) -> Result<(Kind, Work)> {
        let with = |stage| [Kind::Kubernetes, Kind::Etcd].into_iter().find(|kind| self.stage(*kind) == Some(stage));
        let is_rollback =
            |kind| (if kind == Kind::Etcd { self.etcd } else { self.kubernetes }).is_some_and(|it| it.is_rollback);
        let to = match (with(Stage::Filling), with(Stage::Arrived), with(Stage::Left)) {
            (Some(target), ..) if !is_rollback(target) => return Ok((target.other(), Work::CallOff)),
            (Some(target), ..) => target,
            (_, Some(current), _) if is_rollback(current) => current,
            (_, Some(current), _) if self.are_paired() && self.stage(current.other()) == Some(Stage::Leaving) => {
                return Ok((current.other(), Work::Copy));
            }
            (_, Some(current), _) => current.other(),
            (_, _, Some(abandoned)) => abandoned.other(),
            _ => return Err(Error::Refused("neither store has a record of a move to roll back".to_owned())),
        };
        Ok((to, self.work_towards(to)?))
    }
}

#[cfg(test)]
mod tests {
    use tortie_datastore::moving::Place;
    use tortie_datastore::moving::Stage::{Arrived, Filling, Leaving, Left};

    use super::*;

    fn note(pair: &str, stage: Stage, is_rollback: bool) -> Note {
        let mut note = Note::new(pair.into(), "run".into(), stage, Place::Kubernetes);
        note.is_rollback = is_rollback;
        note
    }

    /// What `--to kubernetes` and `--rollback` do.
    fn next(etcd: Option<(Stage, bool)>, kubernetes: Option<(Stage, bool)>) -> (Option<Work>, Option<(Kind, Work)>) {
        let [etcd, kubernetes] = [etcd, kubernetes].map(|it| it.map(|(stage, back)| note("pair", stage, back)));
        let notes = Notes { etcd: etcd.as_ref(), kubernetes: kubernetes.as_ref() };
        (notes.work_towards(Kind::Kubernetes).ok(), notes.rollback().ok())
    }

    #[test]
    fn after_any_write_of_a_move_it_can_go_on_or_back() {
        let (on, back) = (|stage| Some((stage, false)), |work| Some((Kind::Etcd, work)));
        assert_eq!(next(None, None), (Some(Work::Copy), None));
        assert_eq!(next(None, on(Filling)), (Some(Work::Copy), back(Work::CallOff)));
        assert_eq!(next(on(Leaving), on(Filling)), (Some(Work::Copy), back(Work::CallOff)));
        assert_eq!(next(on(Leaving), on(Arrived)), (Some(Work::Finish), back(Work::Copy)));
        assert_eq!(next(on(Left), on(Arrived)), (Some(Work::Finish), back(Work::Copy)));
    }

    #[test]
    fn after_any_write_of_a_rollback_another_goes_the_same_way() {
        let (on, back) = (|stage| Some((stage, false)), |stage| Some((stage, true)));
        let states = [
            (on(Leaving), back(Left), Work::Finish),
            (back(Filling), on(Arrived), Work::Copy),
            (back(Filling), back(Leaving), Work::Copy),
            (back(Arrived), back(Leaving), Work::Finish),
            (back(Arrived), back(Left), Work::Finish),
        ];
        for (etcd, kubernetes, work) in states {
            assert_eq!(next(etcd, kubernetes).1, Some((Kind::Etcd, work)), "{etcd:?} {kubernetes:?}");
        }
    }

    #[test]
    fn the_store_in_use_is_never_overwritten_from_a_stranger() {
        let (ours, stages) = (note("ours", Arrived, false), [Filling, Leaving, Arrived, Left]);
        for etcd in stages.map(|stage| Some(note("theirs", stage, false))).into_iter().chain([None]) {
            assert!(Notes { kubernetes: Some(&ours), etcd: etcd.as_ref() }.work_towards(Kind::Kubernetes).is_err());
        }
    }
}
