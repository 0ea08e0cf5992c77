-- A board with segments and periods stores each player's current segment values in the *assignments period*,
-- so that they carry over into new periods. It is stored like a period, but has only records, with sort value
-- 0. A player whose values have changed stays in the hash of pending moves until all running periods are
-- updated, so that any client can finish a move whose caller crashed.
local shard = require("shard")
local records = require("record")
local record_store = require("record_store")
local header = require("header")
local assignment_times = require("assignment_times")
local rules = require("segment_rules")

local assignments = { periods = {}, has_queued_move = false }
local PENDING_MOVES_KEY = shard.key_prefix .. "movers"
local assignments_period, all_time

-- Opens the request's `assignment_periods`: the one that stores the assignments and, if it is needed but not
-- written, the all-time period. Returns the status with which to reject the request, if there is one.
function assignments.open_periods(open_periods, hashes)
  local spare_splits, rejection = shard.request.spare_splits or 0, nil
  for i, assumptions in ipairs(shard.request.assignment_periods) do
    local period = header.open_period(assumptions)
    assignments.periods[i] = period
    if not (period.row_key_offset or require("buckets").are_declared(period, hashes, spare_splits)) then
      rejection = "stale_keys"
    elseif period.is_fully_decoded and require("period").is_outdated(period) then
      rejection = rejection or "outdated"
    end
  end
  assignments_period, all_time = assignments.periods[1], assignments.periods[2]
  for _, period in ipairs(open_periods) do
    all_time = all_time or (period.name == "all" and period)
  end
  return rejection
end

local function get_record_key(period, row, hash)
  return period.row_key_offset and KEYS[period.row_key_offset + row]
    or require("buckets").get_key(period, hash)
end

-- Returns the player's codes and times, whether the assignments period has the player, and whether that
-- record lacks times. The all-time period supplies the assignment of a player who predates the assignments
-- period, and the times of a record that lacks them.
function assignments.get_assignment(row, hash, encoded_id)
  local record = record_store.get_record(get_record_key(assignments_period, row, hash), encoded_id)
  local codes, times, packed_times = assignment_times.decode_assignment(record)
  local is_untimed = codes ~= "" and packed_times == ""
  shard.work = shard.work + 3
  if
    (is_untimed or (not record and rules.has_unlisted_players))
    and all_time
    and not all_time.state.drop_cursor
  then
    local all_time_record = record_store.get_record(get_record_key(all_time, row, hash), encoded_id)
    local all_time_codes, all_time_times = assignment_times.decode_assignment(all_time_record)
    if not record or all_time_codes == codes then
      codes, times = all_time_codes, all_time_times
    end
  end
  return codes, times, record and true, is_untimed
end

local TIEBREAK = shard.rules.tiebreak and "\128" .. string.rep("\0", 7)

local function store_record(row, hash, encoded_id, codes, times)
  local packed_times = assignment_times.pack_times(codes, times, shard.rules.epoch_us)
  local record = records.encode_record(0, TIEBREAK, shard.rules.epoch_us, false, codes, packed_times)
  record_store.put_record(get_record_key(assignments_period, row, hash), encoded_id, record)
  shard.work = shard.work + 3
  if shard.rules.regions then
    require("append_outbox").record_assignment(assignments_period.name, encoded_id, record)
  end
  return packed_times
end

function assignments.put_assignment(row, hash, encoded_id, codes, times, is_listed)
  local packed_times = store_record(row, hash, encoded_id, codes, times)
  assignments_period.state.player_count, assignments_period.changed =
    assignments_period.state.player_count + (is_listed and 0 or 1), true
  if shard.rules.journal and (is_listed or codes ~= "") then
    require("common").append_journal(
      "move",
      assignments_period.name,
      encoded_id,
      0,
      TIEBREAK,
      shard.rules.epoch_us,
      codes,
      packed_times
    )
  end
end

-- Stores new times for unchanged values. This is not journalled: a rebuild recovers the times from the
-- periods.
function assignments.update_times(row, hash, encoded_id, codes, times)
  store_record(row, hash, encoded_id, codes, times)
end

-- Records a pending move if the shard has periods other than those in `route`, which are already updated.
function assignments.queue_move(encoded_id, route)
  local other_period_count = redis.call("SCARD", shard.key_prefix .. "periods")
    - (assignments_period.stored_state and 1 or 0)
  for _, period in ipairs(route) do
    other_period_count = other_period_count - (period.stored_state and 1 or 0)
  end
  if other_period_count > 0 then
    redis.call(
      "HSET",
      PENDING_MOVES_KEY,
      encoded_id,
      cmsgpack.pack(shard.sent_us, assignments_period.state.change_count)
    )
    assignments.has_queued_move = true
  end
  shard.work = shard.work + 3
end

function assignments.has_pending_move(encoded_ids)
  for _, encoded_id in ipairs(redis.call("EXISTS", PENDING_MOVES_KEY) == 1 and encoded_ids or {}) do
    if redis.call("HEXISTS", PENDING_MOVES_KEY, encoded_id) == 1 then
      return true
    end
  end
  return false
end

function assignments.delete_assignment(row, hash, encoded_id)
  redis.call("HDEL", PENDING_MOVES_KEY, encoded_id)
  if record_store.put_record(get_record_key(assignments_period, row, hash), encoded_id, false) then
    assignments_period.state.player_count, assignments_period.changed =
      assignments_period.state.player_count - 1, true
    if shard.rules.regions then
      require("outbox").capture_after_image(assignments_period.name, encoded_id, false)
    end
  end
end

function assignments.save_state()
  if assignments_period.changed then
    local state = require("period").decode_full_state(assignments_period)
    state.stores_assignments, state.change_count = true, state.change_count + 1
    require("period").store_state(assignments_period)
  end
end

-- Appends the updates of the request's `assignment_periods` to those of the written periods.
function assignments.append_updates(updates)
  for _, period in ipairs(assignments.periods) do
    local update = false
    if period.changed or not period.row_key_offset then
      require("period").decode_full_state(period)
      update = require("period").build_update(period, true)
    end
    updates[#updates + 1] = update
  end
end

return assignments
