-- Merges another region's writes and overrides into this region's periods, for apply_changes.lua.
local shard = require("shard")
local common = require("common")
local records = require("record")
local replica = require("replica")
local overrides = require("overrides")
local submit_log = require("submit_log")
local player_removal = require("player_removal")

-- `periods` has the open periods by name. `acknowledged` is the source's version vector: by region, the
-- number of overrides that the source had applied.
local merge = { periods = {}, acknowledged = {}, move_candidates = {} }
local rules, source = shard.rules, shard.request.source
local REGION, NUMBER = 1, 2
local KIND, ENCODED_ID, PERIOD, TIME, VALUE, EXEMPT_PERIODS, CANCELLED, POSITIONS = 4, 5, 6, 7, 8, 9, 10, 11
local is_sum = rules.keep == "sum"
-- The source region has already accepted each write, so score limits do not apply here.
rules.min_sort_value, rules.max_sort_value, rules.has_gain_limit = -math.huge, math.huge, false
local apply_keep_rule = (function()
  return require("keep_rule")
end)()

-- Records a player whose `codes` in some period may differ from their assignment. `codes` is true if the
-- player's periods are known to disagree.
local function add_move_candidate(encoded_id, hash, codes)
  local candidate = merge.move_candidates[encoded_id]
  merge.move_candidates[encoded_id] = { hash, candidate and candidate[2] ~= codes or codes }
end

-- Version 0.2 wrote no POSITIONS element, and its records have no assignment times.
local function is_legacy(override)
  return override[POSITIONS] == nil
end

-- Returns a legacy override's record, with its segment values assigned at the override's time.
local function add_assignment_times(override)
  local codes, times = records.get_codes(override[VALUE]), override[TIME]
  if override[KIND] == "values" then
    -- A list also dates the dimensions that the override clears.
    times = {}
    for dimension = 1, require("segment_rules").dimensions do
      times[dimension] = override[TIME]
    end
  end
  return (require("assignment_times").replace_assignment(override[VALUE], codes, times))
end

-- Returns `record` with the merged segment values of `old_record`, `incoming` (either may be false) and the
-- overrides in `pending` that the source had not received. With `must_resend`, the result is replicated.
local function merge_values(name, hash, encoded_id, record, old_record, incoming, pending, must_resend)
  local assignment_times, meets_removal = require("assignment_times"), false
  record = assignment_times.merge_records(record, old_record, incoming)
  for _, override in ipairs(pending or {}) do
    local is_concurrent = not (
      override[CANCELLED] or overrides.is_in_version_vector(override, merge.acknowledged)
    )
    if is_concurrent and overrides.covers_aspect(override, name, "values") then
      record = assignment_times.merge_records(record, record, override[VALUE])
      meets_removal = meets_removal or override[KIND] == "remove"
    end
  end
  if not old_record or records.get_codes(record) ~= records.get_codes(old_record) then
    add_move_candidate(encoded_id, hash, old_record and true or records.get_codes(record))
  end
  -- A record that survives a removal may have values that another region has deleted, so they are resent.
  if must_resend or (meets_removal and record ~= assignment_times.merge_records(record, incoming, false)) then
    overrides.create_override("values", encoded_id, name, record)
  end
  return record
end

-- Returns whether an override in `pending` replaces the source's submit at `position`. A submit without a
-- position is from a legacy entry, and is in no region's submit log.
local function is_replaced(pending, period, position)
  for _, override in ipairs(pending) do
    if
      overrides.covers_aspect(override, period, "score")
      and not overrides.is_in_version_vector(override, merge.acknowledged)
    then
      local positions = position and override[POSITIONS]
      if not positions or position <= (positions[source] or 0) then
        return true
      end
    end
  end
  return false
end

-- Returns the record that results from applying one submit to `old_record` (which may be false), or false if
-- the score does not change. `status` is the result of counted_keys.add_remote_use for the submit's key.
local function apply_submit(
  period,
  encoded_id,
  old_record,
  submitted_value,
  tiebreak,
  timestamp_us,
  status,
  codes
)
  local old_sort_value = old_record and records.get_sort_value(old_record) or nil
  local sort_value, new_timestamp_us, new_tiebreak = apply_keep_rule(
    submitted_value,
    tiebreak,
    timestamp_us,
    true,
    old_sort_value,
    old_record,
    period,
    encoded_id
  )
  if sort_value and is_sum and old_record and status == "duplicate" then
    -- A retry adds nothing, but it updates the timestamp, as it did in the region that accepted it.
    sort_value = old_sort_value
  elseif is_sum then
    require("exact_totals").commit_total(period.name)
  end
  return sort_value
    and records.encode_record(
      sort_value,
      new_tiebreak,
      new_timestamp_us,
      sort_value == 0 and submitted_value ~= 0,
      codes
    )
end

-- Returns a player's record, or false, computed from the score of the winning override in `pending` and the
-- logged submits after `positions`. The caller adds the segment values.
local function rebuild_score(period, encoded_id, pending, positions)
  local winner = overrides.find_winner(pending, period.name, "score")
  local record = winner[KIND] == "set" and not winner[CANCELLED] and winner[VALUE]
  local items, statuses = submit_log.discard_items(period.name, encoded_id, positions)
  if is_sum then
    require("exact_totals").delete_total(period.name, encoded_id)
  end
  for _, item in ipairs(items) do
    local status, sort_value, tiebreak, timestamp_us = statuses[item], item[3], item[4] or nil, item[5]
    if status ~= "replaced" then
      local codes = shard.packed_segment_rules and "" or nil
      record = apply_submit(period, encoded_id, record, sort_value, tiebreak, timestamp_us, status, codes)
        or record
    end
  end
  return record
end

-- Updates a player's record to match their `pending` overrides. `override` is the one that has just arrived,
-- or false. Unless it only assigns segment values, the score is recomputed by rebuild_score.
local function resolve_overrides(period, hash, encoded_id, pending, override, positions)
  local name, kind = period.name, override and override[KIND]
  local old_record, bucket = replica.find_record(period, hash, encoded_id)
  local record = old_record
  if kind ~= "values" then
    record = rebuild_score(period, encoded_id, pending, positions)
  end
  if record and shard.packed_segment_rules then
    local incoming = override and not override[CANCELLED] and override[VALUE]
    -- The region that made a legacy override has its values without the times, so it needs the result.
    local must_resend = kind == "remove" or (override and is_legacy(override))
    record = merge_values(name, hash, encoded_id, record, old_record, incoming, pending, must_resend)
  end
  if record and not old_record then
    player_removal.record_entered_period(name, encoded_id)
  end
  replica.store_record(period, bucket, hash, encoded_id, old_record, record)
end

-- Merges one submit. `position` is its position in the source's outbox, or false in a legacy entry.
function merge.merge_write(name, encoded_id, hash, record, key, position)
  if key then
    local idempotency = require("idempotency")
    if not idempotency.check_key(key[2]) then
      idempotency.record_key(key[2], {}, key[1])
    end
  end
  local period, pending = merge.periods[name], overrides.get_pending(encoded_id)
  if not (record and period) then
    return
  end
  local key_name = key and require("counted_keys").get_name(key[2], name)
  if pending and is_replaced(pending, name, position) then
    -- The override also replaces any retry of this submit that another region accepted.
    if key and require("counted_keys").add_replaced_use(key_name, key[1]) and position then
      resolve_overrides(period, hash, encoded_id, pending, false, {})
    end
    return
  end
  local old_record, bucket = replica.find_record(period, hash, encoded_id)
  local submitted_value, tiebreak, timestamp_us, codes = replica.decode_remote_record(record)
  local status = key and require("counted_keys").add_remote_use(key_name, key[1])
  if name ~= common.ASSIGNMENTS_PERIOD and position then
    submit_log.add_item(
      name,
      encoded_id,
      source,
      position,
      submitted_value,
      tiebreak,
      timestamp_us,
      key_name,
      key and key[1]
    )
  end
  if not old_record then
    player_removal.record_entered_period(name, encoded_id)
  end
  local new_record = old_record
  if name == common.ASSIGNMENTS_PERIOD then
    new_record = old_record or records.encode_record(submitted_value, tiebreak, rules.epoch_us, false, codes)
  elseif status ~= "replaced" then
    new_record = apply_submit(
      period,
      encoded_id,
      old_record,
      submitted_value,
      tiebreak,
      timestamp_us,
      status,
      codes
    ) or old_record
  end
  if new_record and codes then
    new_record = merge_values(
      name,
      hash,
      encoded_id,
      new_record,
      old_record,
      replica.convert_remote_record(record),
      pending
    )
  end
  replica.store_record(period, bucket, hash, encoded_id, old_record, new_record)
end

-- Runs the last step of removing a banned or erased player. See player_removal.lua.
local function finish_removal(override, hash, encoded_id)
  local names = player_removal.get_progress(encoded_id, override)[2]
  names[common.ASSIGNMENTS_PERIOD] = true
  for name in pairs(names) do
    if overrides.covers_aspect(override, name, "score") then
      replica.delete_score(merge.periods[name], hash, encoded_id)
    end
  end
  player_removal.set_progress(encoded_id, override, nil)
end

-- Closes or reopens `period`. The higher `close_sequence` wins, and a close wins a tie.
local function apply_close_override(period, override)
  local state, is_closing, close_sequence = period.state, override[KIND] == "close", override[VALUE]
  if
    close_sequence > (state.close_sequence or 0) or (close_sequence == state.close_sequence and is_closing)
  then
    local changed = is_closing ~= (state.closed == true)
    state.closed, state.close_sequence, state.close_override =
      is_closing or nil, close_sequence, { override[REGION], override[NUMBER] }
    require("period").store_state(period)
    if changed then
      common.append_journal(is_closing and "close" or "reopen", period.name, false, false, false, false)
    end
    if changed and not is_closing then
      require("bans").queue_all_evictions()
    end
  end
end

function merge.merge_override(override, hash)
  local kind, encoded_id, period = override[KIND], override[ENCODED_ID], merge.periods[override[PERIOD]]
  merge.acknowledged[override[REGION]] = math.max(merge.acknowledged[override[REGION]] or 0, override[NUMBER])
  if encoded_id and override[VALUE] then
    override[VALUE] = replica.convert_remote_record(override[VALUE])
    if shard.packed_segment_rules and is_legacy(override) then
      override[VALUE] = add_assignment_times(override)
    end
  end
  if not overrides.accept_override(override) then
    return
  elseif not encoded_id then
    return period and apply_close_override(period, override)
  end
  local pending = overrides.get_pending(encoded_id)
  if kind == "ban" or kind == "erase" then
    finish_removal(override, hash, encoded_id)
  elseif period then
    resolve_overrides(period, hash, encoded_id, pending, override, override[POSITIONS])
  end
  if kind == "erase" then
    merge.move_candidates[encoded_id] = nil
    redis.call("HDEL", shard.key_prefix .. "movers", encoded_id)
    common.append_journal("erase", false, encoded_id, false, false, false)
  elseif
    overrides.covers_aspect(override, false, "ban")
    and overrides.find_winner(pending, false, "ban")[KIND] == "ban"
  then
    shard.request.origin = kind ~= "ban" and "stored" or override[EXEMPT_PERIODS][""] and "database"
    require("bans").add_ban(encoded_id)
  elseif kind == "unban" and redis.call("SREM", shard.key_prefix .. "bans", encoded_id) == 1 then
    redis.call("SREM", shard.key_prefix .. "inherited", encoded_id)
    common.append_journal("unban", false, encoded_id, false, false, false)
  end
end

-- Queues a move (see segment_assignments.lua) for each player whose periods may differ from their assignment.
-- Returns whether any move was queued.
function merge.queue_moves()
  local assignments_period, queued = merge.periods[common.ASSIGNMENTS_PERIOD], false
  for encoded_id, candidate in pairs(assignments_period and merge.move_candidates or {}) do
    local assignment_record = replica.find_record(assignments_period, candidate[1], encoded_id)
    if assignment_record and records.get_codes(assignment_record) ~= candidate[2] then
      redis.call(
        "HSET",
        shard.key_prefix .. "movers",
        encoded_id,
        cmsgpack.pack(common.get_time_us(), assignments_period.state.change_count)
      )
      queued = true
    end
  end
  return queued
end

return merge
