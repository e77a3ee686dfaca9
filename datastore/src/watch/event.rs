use crate::Error;

/// One step of a watch.
#[derive(Clone, Debug)]
pub enum Event<K, V> {
    /// A full list begins, in place of any that was under way.
    Listing,
    Put(K, V),
    Delete(K),
    /// The list is complete and the view is current. What was not put since `Listing` no longer exists.
    Listed,
    /// The view is stale until the next `Resumed` or `Listed`. The watch keeps trying by itself.
    Interrupted(Error),
    /// The watch goes on from where it broke off. What was missed follows at once.
    Resumed,
}

impl<K, V> Event<K, V> {
    /// Keeps only what the caller needs of a value. `None` turns a put into a delete.
    pub fn filter_map<W>(self, project: impl FnOnce(&K, V) -> Option<W>) -> Event<K, W> {
        match self {
            Self::Put(key, value) => match project(&key, value) {
                Some(projection) => Event::Put(key, projection),
                None => Event::Delete(key),
            },
            Self::Delete(key) => Event::Delete(key),
            Self::Listing => Event::Listing,
            Self::Listed => Event::Listed,
            Self::Interrupted(error) => Event::Interrupted(error),
            Self::Resumed => Event::Resumed,
        }
    }

    /// Names the object otherwise. `None` drops the event.
    pub fn filter_map_key<L>(self, rename: impl FnOnce(K) -> Option<L>) -> Option<Event<L, V>> {
        Some(match self {
            Self::Put(key, value) => Event::Put(rename(key)?, value),
            Self::Delete(key) => Event::Delete(rename(key)?),
            Self::Listing => Event::Listing,
            Self::Listed => Event::Listed,
            Self::Interrupted(error) => Event::Interrupted(error),
            Self::Resumed => Event::Resumed,
        })
    }
}
