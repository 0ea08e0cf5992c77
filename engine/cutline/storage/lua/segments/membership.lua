-- Determines the segments of the players in a write. A record's *codes* are two bytes for each dimension, up
-- to the last dimension that has a value, with zeros for no value. The request has:
--   segments           a column of each row's codes for all dimensions. Zeros keep a value, and 255s clear
--                      it. It is true for a row whose values could not be given codes, and `uncoded` is then
--                      set.
--   labels, segments_named    the labels that the rows use, and the segment of each
--   stale_codes        the rows were encoded under an earlier revision, so their codes may have been freed
--   assignment_times   a column of the times at which a row's values were assigned, if not the row's own time
--   ended              by name, the last microsecond of each period that has ended
-- A running period follows the assignments period (see segment_assignments.lua). An ended period takes only
-- the values that its own rows name.
local shard = require("shard")
local records = require("record")
local assignment_times = require("assignment_times")
local rules = require("segment_rules")
local segment_log = require("segment_log")

local membership = {}
local request, action, sub = shard.request, ARGV[3], string.sub
local NO_CODE, CLEARED_CODE, NEVER = "\0\0", "\255\255", assignment_times.NEVER
local column, copied, add_change = request.segments or {}, request.copied, segment_log.add_change
local given_times, ended = request.assignment_times or {}, request.ended or {}
local decode_assignment, merge_assignments =
  assignment_times.decode_assignment, assignment_times.merge_assignments
local assignments = rules.has_assignments and require("segment_assignments")
-- The player's entry in the assignments period before and after the current row, or false if the row does not
-- use it.
local old_assigned_codes, old_assigned_times, assigned_codes, assigned_times = false, false, false, false
-- An assignment record of version 0.2.0 has no times, so it cannot be compared with a period's record.
local assigned_is_untimed = false
-- By entry of `column`: its codes in the record format, and whether it clears a value.
local parsed_codes, clears_value = {}, {}

-- The set of the entries of `column` that accepted rows have named.
local accepted = {}

local function parse_named(named_codes)
  local codes = ""
  for index = #named_codes - 1, 1, -2 do
    local code = sub(named_codes, index, index + 1)
    clears_value[named_codes] = clears_value[named_codes] or code == CLEARED_CODE
    code = code == CLEARED_CODE and NO_CODE or code
    codes = (codes ~= "" or code ~= NO_CODE) and code .. codes or codes
  end
  parsed_codes[named_codes] = codes
  return codes
end

-- Merges the values that `row` names into an assignment. With `is_forced`, they win whatever `time_us` is.
local function apply_row(row, codes, times, time_us, is_forced)
  local named_codes, row_times = column[row], given_times[row]
  if not named_codes then
    return codes, times
  end
  local row_codes = parsed_codes[named_codes] or parse_named(named_codes)
  if is_forced then
    time_us = math.max(time_us, assignment_times.get_latest_time(times) + 1)
  end
  if clears_value[named_codes] then
    row_times = {}
    for dimension = 1, #named_codes / 2 do
      row_times[dimension] = sub(named_codes, 2 * dimension - 1, 2 * dimension) == NO_CODE and NEVER
        or time_us
    end
  end
  if copied then
    -- At equal times, the stored value wins over a copy.
    return merge_assignments(row_codes, row_times or time_us, codes, times)
  end
  return merge_assignments(codes, times, row_codes, row_times or time_us)
end

-- Returns the codes of `old_record` (which may be false), the codes and the times that `row` gives the player
-- in `period`, and whether those times are new.
function membership.resolve_assignment(row, period, old_record, timestamp_us, event_time_us)
  local old_codes, old_times = decode_assignment(old_record)
  if column[row] and (old_record or action ~= "move") then
    accepted[column[row]] = true
  end
  local codes, times, last_us = old_codes, old_times, ended[period.name]
  if assigned_codes and not last_us then
    if assigned_is_untimed then
      codes, times = assigned_codes, assigned_times
    else
      codes, times = merge_assignments(codes, times, assigned_codes, assigned_times)
    end
  else
    local time_us = (event_time_us or copied) and timestamp_us
      or math.min(timestamp_us, last_us or timestamp_us)
    if assigned_codes and not old_record then
      -- Inherited values that are newer than the row must lose to any that a row of this period names.
      codes, times = old_assigned_codes, assignment_times.discard_times_after(old_assigned_times, time_us)
    end
    codes, times = apply_row(row, codes, times, time_us, not (event_time_us or copied))
  end
  return old_codes, codes, times, times ~= old_times
end

membership.pack_times = assignment_times.pack_times

-- Adds a change of one record to the segment log. A change of segments is logged as a removal and an
-- insertion.
function membership.log_change(
  period,
  hash,
  encoded_id,
  old_sort_value,
  old_record,
  old_codes,
  sort_value,
  record,
  codes
)
  -- A repair logs the records that its scan has yet to reach.
  if period.is_fully_decoded and period.state.repairing and hash >= period.state.rebuild_cursor then
    return
  elseif old_codes == codes then
    return old_codes ~= "" and add_change(period, old_sort_value, sort_value, encoded_id, old_record, record)
  end
  if old_codes ~= "" then
    add_change(period, old_sort_value, false, encoded_id, old_record, false)
  end
  if record and codes ~= "" then
    add_change(period, false, sort_value, encoded_id, false, record)
  end
end

-- Stores a record with a new assignment and the same score. Returns the new record.
function membership.reassign_record(
  period,
  key,
  hash,
  encoded_id,
  old_record,
  old_codes,
  codes,
  times,
  event_time_us
)
  local record, packed_times = assignment_times.replace_assignment(old_record, codes, times)
  require("record_store").put_record(key, encoded_id, record)
  shard.work = shard.work + 3
  if old_codes ~= codes then
    local sort_value = records.get_sort_value(old_record)
    require("period").decode_full_state(period)
    membership.log_change(
      period,
      hash,
      encoded_id,
      sort_value,
      old_record,
      old_codes,
      sort_value,
      record,
      codes
    )
    period.changed, shard.work = true, shard.work + 5
  end
  -- Journalling every write that repeats its player's values would multiply the journal's size.
  if shard.rules.journal and (old_codes ~= codes or event_time_us) then
    local kind, tiebreak, timestamp_us =
      old_codes ~= codes and "move" or "confirm", records.decode_tail(old_record)
    local journal, sort_value = require("common").append_journal, records.get_sort_value(old_record)
    journal(
      kind,
      period.name,
      encoded_id,
      sort_value,
      tiebreak ~= "" and tiebreak,
      timestamp_us,
      codes,
      packed_times
    )
  end
  if shard.rules.regions then
    require("append_outbox").record_reassignment(period.name, encoded_id, record)
  end
  return record
end

-- Reassigns a player in each period of `route`. Returns a true value if any of them has the player.
local function move_player(row, route, hash, encoded_id, timestamp_us)
  local found = false
  for _, period in ipairs(route) do
    local key = period.row_key_offset and KEYS[period.row_key_offset + row]
      or require("buckets").get_key(period, hash)
    local old_record = require("record_store").get_record(key, encoded_id)
    local old_codes, codes, times, has_new_times =
      membership.resolve_assignment(row, period, old_record, timestamp_us)
    if old_record and (codes ~= old_codes or has_new_times) then
      membership.reassign_record(period, key, hash, encoded_id, old_record, old_codes, codes, times)
    end
    found, shard.work = found or old_record, shard.work + 2
  end
  return found
end

-- Returns the time of a row's values in the assignments period, and whether they replace the stored ones
-- unconditionally. A row without an event time counts as the latest, unless all its periods have ended. It is
-- then dated at their end.
local function get_assignment_time(route, timestamp_us, event_time_us)
  if event_time_us or copied then
    return (copied and action == "move") and shard.rules.epoch_us or timestamp_us, false
  end
  local last_us = route[1] and NEVER
  for _, period in ipairs(route) do
    last_us = last_us and ended[period.name] and math.max(last_us, ended[period.name])
  end
  return last_us or timestamp_us, not last_us
end

-- Returns a row handler that calls `change_row` of write_rows.lua, and also applies moves and maintains the
-- assignments period. Returns `change_row` itself if neither is needed.
function membership.wrap_row_handler(change_row, get_detailed_result, encoded_ids, hashes, has_scores)
  if not (assignments or action == "move" or request.uncoded) then
    return change_row
  end
  return function(row, route, period_count, timestamp_us, event_time_us)
    local named_codes, hash, encoded_id = column[row], hashes[row], encoded_ids[row]
    local codes, times, is_listed
    if named_codes == true then
      return "segments"
    elseif
      assignments and (has_scores or action == "move" or (rules.has_unlisted_players and action ~= "erase"))
    then
      old_assigned_codes, old_assigned_times, is_listed, assigned_is_untimed =
        assignments.get_assignment(row, hash, encoded_id)
      codes, times = apply_row(
        row,
        old_assigned_codes,
        old_assigned_times,
        get_assignment_time(route, timestamp_us, event_time_us)
      )
      -- A copied row has the values of its own period, which may differ from the player's assignment.
      assigned_codes, assigned_times = not (copied and named_codes) and codes, times
    end
    if action == "move" then
      if move_player(row, route, hash, encoded_id, timestamp_us) or is_listed then
        get_detailed_result()[7] = true
      elseif not (copied or request.forced) then
        return
      end
    elseif period_count > 0 then
      local reason, period = change_row(row, route, period_count, timestamp_us, event_time_us)
      if reason then
        return reason, period
      end
    end
    if assignments and action == "erase" then
      return assignments.delete_assignment(row, hash, encoded_id)
    -- A removal stores an assignment only if the player has values, which may have existed only in the
    -- removed all-time record.
    elseif not codes or not (has_scores or action == "move" or codes ~= "") then
      return
    end
    if named_codes then
      accepted[named_codes] = true
    end
    if is_listed and codes == old_assigned_codes then
      if times ~= old_assigned_times then
        assignments.update_times(row, hash, encoded_id, codes, times)
      end
    elseif not is_listed or assigned_codes or action == "move" then
      assignments.put_assignment(row, hash, encoded_id, codes, times, is_listed)
      if assigned_codes and codes ~= old_assigned_codes and (is_listed or rules.has_unlisted_players) then
        assignments.queue_move(encoded_id, route)
      end
    end
  end
end

-- Returns a rejection reply if the request's keys or codes are stale. `status` is from writers.check_write.
function membership.prepare_write(open_periods, hashes, status)
  if request.stale_codes and status == "new" then
    return require("common").reject_request("stale_codes")
  end
  local rejection = assignments and assignments.open_periods(open_periods, hashes)
  if rejection then
    local periods = { unpack(open_periods) }
    for _, period in ipairs(assignments.periods) do
      periods[#periods + 1] = period
    end
    return require("period").build_reply(rejection, periods)
  end
end

local function store_accepted_labels()
  local segment_values, is_listed, labels, segments = require("segment_values"), {}, {}, {}
  for named_codes in pairs(accepted) do
    for index = 1, #named_codes, 2 do
      local code = sub(named_codes, index, index + 1)
      local segment = string.char((index - 1) / 2) .. code
      if code ~= NO_CODE and code ~= CLEARED_CODE and not is_listed[segment] then
        labels[#labels + 1], segments[#segments + 1] = segment_values.get_label(segment), segment
        is_listed[segment] = true
      end
    end
  end
  segment_values.ensure_labels(labels, segments)
end

function membership.finish_write(open_periods)
  if next(accepted) then
    store_accepted_labels()
  end
  for _, period in ipairs(open_periods) do
    if period.segment_changes then
      segment_log.flush_changes(period)
    end
    -- Only a full period update in the reply can tell the caller to partition the segment log.
    if period.partition_due then
      require("period").decode_full_state(period)
    end
  end
  if assignments then
    assignments.save_state()
  end
end

-- Appends the assignment periods' updates to `updates`. Returns whether any of `encoded_ids` may have a
-- pending move, including one left by an interrupted call.
function membership.append_updates(updates, encoded_ids)
  if assignments then
    assignments.append_updates(updates)
  end
  return assignments
    and (assignments.has_queued_move or (request.segments and assignments.has_pending_move(encoded_ids)))
end

return membership
