/* Loading a model for its first request, and evicting others to make room for it. */
#include "cli/models/loader_internal.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/wait.h"

enum { POLL_NS = 1000000, FIRST_YIELD_NS = 100000000, MOST_WAIT_S = 30 };

/* Among the other models that are in memory; NULL if there is none. */
static cvd_registered_model *least_recently_used(const cvd_room *room, bool only_idle)
{
    cvd_registered_model *oldest = NULL;
    CVD_FOR_EACH_MODEL (entry, room->loader->registry, NULL)
        if (entry != room->entry && entry->phase == CVD_MODEL_READY &&
            (!oldest || entry->used_ns < oldest->used_ns) &&
            (!only_idle || cvd_registered_is_idle(entry)))
            oldest = entry;
    return oldest;
}

static void end_yield(cvd_room *room)
{
    if (room->yielding)
        room->yielding->yielding = false;
    room->yielding = NULL;
}

static bool evict_one(cvd_room *room)
{
    cvd_registered_model *idle = least_recently_used(room, true);
    if (!idle || !cvd_registry_evict(room->loader->registry, idle))
        return false;
    end_yield(room);
    room->next_yield_ns = 0;
    return true;
}

/* Models with steady traffic would never be idle, so one of them holds its new requests back until
 * it is. A slow upload can keep it busy all the same, so they take turns, each twice as long. */
static void ask_to_yield(cvd_room *room, int64_t now_ns)
{
    if (room->yielding)
        room->yielding->used_ns = now_ns;
    end_yield(room);
    room->yielding = least_recently_used(room, false);
    if (room->yielding)
        room->yielding->yielding = true;
    room->next_yield_ns = now_ns + (now_ns - room->since_ns);
}

static bool give_up(cvd_room *room, bool too_small)
{
    room->outcome = too_small ? CVD_ROOM_TOO_SMALL : CVD_ROOM_BUSY;
    return false;
}

static bool wait_for_idleness(cvd_room *room)
{
    const int64_t now_ns = cvd_now_ns();
    if (!room->since_ns)
        room->since_ns = now_ns;
    const int64_t waited_ns = now_ns - room->since_ns;
    /* A scrape holds every model for a moment, which even a load without callers sits through. */
    if (waited_ns >= FIRST_YIELD_NS) {
        if (!room->may_wait || room->entry->waiters == 0 ||
            waited_ns >= MOST_WAIT_S * INT64_C(1000000000))
            return give_up(room, false);
        if (now_ns >= room->next_yield_ns)
            ask_to_yield(room, now_ns);
    }
    const struct timespec pause = cvd_timespec(POLL_NS);
    nanosleep(&pause, NULL);
    return true;
}

bool cvd_room_make(void *context, size_t held_bytes, size_t wanted_bytes)
{
    cvd_room *room = context;
    cvd_registry *registry = room->loader->registry;
    room->wanted_bytes = held_bytes + wanted_bytes;
    if (room->wanted_bytes > room->loader->options.settings->serve.model_memory_bytes)
        return give_up(room, true);
    /* Replaced copies go first. Once nothing else is left, one more try settles the matter. */
    const bool had_retirees = cvd_registry_count_retirees(registry) > 0;
    cvd_registry_reap(registry);
    if (had_retirees && cvd_registry_count_retirees(registry) == 0)
        return true;
    if (had_retirees || least_recently_used(room, false))
        return evict_one(room) || wait_for_idleness(room);
    if (room->was_alone)
        return give_up(room, room->entry->phase != CVD_MODEL_READY);
    room->was_alone = true;
    return true;
}

static cvd_status load_into(cvd_room *room, const cvd_model_settings *wanted, cvd_error *err)
{
    cvd_status status;
    /* The device itself may be full too, and then nothing says by how much. */
    do
        status = cvd_loader_load(room->loader, room->entry, wanted, room, err);
    while (status == CVD_ENOMEM && room->outcome == CVD_ROOM_FOUND && evict_one(room));
    end_yield(room);
    return status;
}

cvd_status cvd_loader_load_evicting(cvd_loader *loader, cvd_registered_model *entry,
                                    const cvd_model_settings *wanted, bool may_wait, cvd_error *err)
{
    cvd_room room = {.loader = loader, .entry = entry, .may_wait = may_wait};
    if (entry->phase != CVD_MODEL_READY) /* a reload is no use of the model */
        entry->used_ns = cvd_now_ns();
    cvd_status status = load_into(&room, wanted, err);
    /* What it packed before the others went may have split the free space. That is gone now. */
    if (room.outcome == CVD_ROOM_TOO_SMALL && room.was_alone) {
        room = (cvd_room){.loader = loader, .entry = entry, .may_wait = may_wait};
        status = load_into(&room, wanted, err);
    }
    const double budget_mib = (double)loader->options.settings->serve.model_memory_bytes / 0x1p20;
    if (room.outcome == CVD_ROOM_TOO_SMALL)
        return cvd_fail(err, CVD_EINVAL,
                        "its weights take at least %.3g MiB, and do not fit in the %.3g MiB of "
                        "--model-memory even alone",
                        (double)room.wanted_bytes / 0x1p20, budget_mib);
    if (room.outcome == CVD_ROOM_BUSY)
        return cvd_fail(err, CVD_EBUSY,
                        "busy models hold the %.3g MiB of --model-memory; try again", budget_mib);
    return status;
}

static cvd_status load(cvd_loader *loader, cvd_registered_model *entry, cvd_error *err)
{
    const int64_t start_ns = cvd_now_ns();
    cvd_model_settings wanted = cvd_catalogue_find(&loader->catalogue, entry->name)->wanted;
    wanted.version = entry->version;
    wanted.version_given = true;
    /* The log has a model's first load, and the metrics count the rest. */
    wanted.quiet = cvd_counters_add(entry->counters, entry->version, CVD_LOAD_DONE, 0) > 0;
    const cvd_status status = cvd_loader_load_evicting(loader, entry, &wanted, true, err);
    cvd_registered_count(entry, status ? CVD_LOAD_FAILED : CVD_LOAD_DONE);
    cvd_counters_add(entry->counters, entry->version, CVD_LOAD_NS,
                     (uint64_t)(cvd_now_ns() - start_ns));
    if (status == CVD_OK)
        return CVD_OK;
    cvd_log_error("model %s could not be loaded: %s", entry->name, err->text);
    /* Trying a broken model for every request would hold up the others, and might evict them. */
    if (status != CVD_EBUSY && status != CVD_ENOMEM && status != CVD_ECANCELED)
        cvd_registered_set_aside(entry, err);
    return status;
}

cvd_status cvd_loader_load_on_demand(cvd_loader *loader, cvd_registered_model *entry,
                                     cvd_error *err)
{
    ++*loader->options.loads;
    loader->urgent_loads++;
    pthread_mutex_lock(&loader->load_lock);
    loader->urgent_loads--;
    const cvd_status status =
        entry->phase == CVD_MODEL_ON_DEMAND ? load(loader, entry, err) : CVD_OK;
    pthread_mutex_unlock(&loader->load_lock);
    --*loader->options.loads;
    return status;
}
