from trainshed.storage import open_store


def sync_directory(directory, location):
    """Sync the PNG files in `directory` to `location`, deleting all other objects there."""
    store = open_store(location)
    files = {file.relative_to(directory).as_posix(): file for file in directory.rglob("*.png")}
    for entry in list(store.list()):
        if entry.key not in files:
            store.delete(entry.key)
    for key, file in files.items():
        store.write(key, file.read_bytes())
    return location
