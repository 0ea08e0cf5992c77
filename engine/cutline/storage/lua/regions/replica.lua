-- Stores records that come from another region, for apply_changes.lua and clear_players.lua.
local shard = require("shard")
local common = require("common")
local records = require("record")
local record_store = require("record_store")
local scores = require("scores")
local buckets = require("buckets")

local replica = {}
local rules, call = shard.rules, redis.call
-- A stored timestamp is relative to the creation time of its own board, which differs between regions.
local epoch_shift_us = (shard.request.epoch_us or rules.epoch_us) - rules.epoch_us

-- Opens the request's periods. Returns them as a list, a map by name of those that are not being dropped, and
-- a rejection reply if the caller's definition or keys are stale.
function replica.open_periods()
  if shard.is_redefined() then
    return nil, nil, common.reject_request("redefined")
  end
  local request, periods = shard.request, require("period")
  local open_periods, periods_by_name, declared, outdated = {}, {}, true, false
  for i, assumptions in ipairs(request.periods) do
    local period = periods.open_period(assumptions)
    local state = period.state
    open_periods[i], periods_by_name[period.name] =
      period, not (state.drop_cursor or state.drop_plan) and period or nil
    declared = declared and buckets.are_declared(period, request.hashes[i], request.spare_splits)
    declared, outdated =
      declared and (assumptions[3] or not state.rebuild_cursor), outdated or periods.is_outdated(period)
  end
  local status = outdated and "outdated" or not declared and "stale_keys"
  return open_periods, periods_by_name, status and periods.build_reply(status, open_periods)
end

-- Returns the status with which to reject another region's changes temporarily, or nil.
function replica.get_blocking_status()
  if common.get_board_lock_owner() then
    return "board_locked"
  elseif rules.journal and call("XLEN", shard.key_prefix .. "journal") >= rules.journal then
    return "journal"
  end
end

-- Returns the sort value, tiebreak, timestamp and codes of a record from the source region.
function replica.decode_remote_record(record)
  local tiebreak, timestamp_us = records.decode_tail(record)
  local codes = shard.packed_segment_rules and records.get_codes(record) or nil
  return records.get_sort_value(record),
    rules.tiebreak and tiebreak or nil,
    timestamp_us and timestamp_us + epoch_shift_us or rules.epoch_us,
    codes
end

function replica.convert_remote_record(record)
  local sort_value, tiebreak, timestamp_us, codes = replica.decode_remote_record(record)
  local times
  if codes then
    local assignment_times = require("assignment_times")
    local _, decoded, packed = assignment_times.decode_assignment(record)
    -- Implicit times are the record's timestamp or its board's creation time, and both need the shift.
    times =
      assignment_times.pack_times(codes, packed == "" and decoded + epoch_shift_us or decoded, timestamp_us)
  end
  return records.encode_record(
    sort_value,
    tiebreak,
    timestamp_us,
    sort_value == 0 and not records.is_plain_zero(record),
    codes,
    times
  )
end

-- Returns a player's record or false, and the key of its bucket.
function replica.find_record(period, hash, encoded_id)
  local key = buckets.get_key(period, hash)
  return record_store.get_record(key, encoded_id), key
end

local function log_segments(period, hash, encoded_id, old_sort_value, old_record, sort_value, record)
  local old_codes, codes = records.get_codes(old_record), records.get_codes(record)
  require("membership").log_change(
    period,
    hash,
    encoded_id,
    old_sort_value,
    old_record,
    old_codes,
    sort_value,
    record,
    record and codes or old_codes
  )
end

-- Replaces `old_record` with `record`, and updates the tier, the logs and the journal. Either may be false.
function replica.store_record(period, key, hash, encoded_id, old_record, record)
  if old_record == record then
    return
  end
  local old_sort_value, sort_value =
    old_record and records.get_sort_value(old_record), record and records.get_sort_value(record)
  local is_assignments_period = period.name == common.ASSIGNMENTS_PERIOD
  local only_codes = shard.packed_segment_rules and old_record and record
  only_codes = only_codes and require("assignment_times").merge_records(old_record, record, false) == record
  local only_times = only_codes and records.get_codes(old_record) == records.get_codes(record)
  local score_changed = not (is_assignments_period or only_codes)
  if is_assignments_period then
    period.state.player_count = period.state.player_count + (record and 1 or 0) - (old_record and 1 or 0)
  elseif shard.packed_segment_rules and not only_times then
    log_segments(period, hash, encoded_id, old_sort_value, old_record, sort_value, record)
  end
  if score_changed then
    scores.replace_score(period, hash, encoded_id, old_sort_value, old_record, sort_value, record)
  end
  record_store.put_record(key, encoded_id, record)
  if rules.journal and (record or score_changed) and not (is_assignments_period and only_times) then
    local tiebreak, timestamp_us, times = records.decode_tail(record or old_record, true)
    local kind = not record and "remove" or score_changed and "score" or only_times and "confirm" or "move"
    local codes = record and shard.packed_segment_rules and records.get_codes(record)
    tiebreak = record and tiebreak ~= "" and tiebreak
    common.append_journal(
      kind,
      period.name,
      encoded_id,
      sort_value,
      tiebreak,
      record and timestamp_us,
      codes,
      codes and times
    )
  end
  if shard.outbox then
    shard.outbox.capture_after_image(period.name, encoded_id, record)
  end
  period.changed = true
end

-- Deletes a player's record and logged submits from `period`, which is nil if it is being dropped.
function replica.delete_score(period, hash, encoded_id)
  if period then
    local old_record, key = replica.find_record(period, hash, encoded_id)
    require("submit_log").discard_items(period.name, encoded_id)
    if old_record and rules.keep == "sum" then
      require("exact_totals").delete_total(period.name, encoded_id)
    end
    replica.store_record(period, key, hash, encoded_id, old_record, false)
  end
end

-- Saves the changed periods and builds the reply. `change_count` is the number of changes applied.
function replica.save_and_reply(open_periods, change_count, payload)
  local updates = {}
  for _, period in ipairs(open_periods) do
    if period.segment_changes then
      require("segment_log").flush_changes(period)
    end
    if period.changed and period.name == common.ASSIGNMENTS_PERIOD then
      period.state.stores_assignments, period.state.change_count = true, period.state.change_count + 1
      require("period").store_state(period)
    elseif period.changed then
      scores.save_period(period, change_count + 100)
    end
    updates[#updates + 1] = require("period").build_update(period, true)
  end
  return cmsgpack.pack({ "ok", updates, { shard.cleanup_due, payload } })
end

return replica
