-- Applies rows to one shard, in order. Each row is checked in all its periods before it changes any.
-- Whatever an ordinary write does not need is in a module that is loaded on demand.
--   ARGV[3]  the action: submit, set, insert (only if absent), remove, erase, ban, evict (a removal, if
--            the player is banned), restore (an insert that closures, bans and score limits do not stop), or
--            move (which changes only the player's segments)
--   ARGV[4]  consecutive MessagePack values:
--     writer, sequence, sent_us    identify the write: see writers.lua
--     report        false, or what to return for each row in the first period that accepted it: "sort_value",
--                   "rank_counts", or "members", which adds the whole sort key even far outside the tier
--     assumptions   for each period: see header.open_period
--     encoded_ids, hashes, sort_values, templates, suffixes    columns; a removal has no sort values
-- The request has the optional arguments:
--   tiebreaks, times, timestamps_us, previous, keys    further columns, in which false means no value
--   unfounded       a column: the set of periods that have no count for the row's `previous`
--   segments        a column: the row's codes. See membership.lua, and segment_assignments.lua for
--                   `assignment_periods`.
--   routes, route_by_row    lists of period indexes, and each row's list; by default, all periods
--   ended_periods, expired  sets of names: the periods that have ended, or those older than `retain` keeps.
--                   If an ended period may be too old, the call is rejected, to be resent with `expired`.
--   locks_checked   the caller has found that the board's locks have live owners
--   independent     continue after a rejected row
--   copied          the timestamps come from other data, and do not advance the shard's clock
--   origin          the origin of a ban: see bans.lua
--   forced          a closure does not stop this removal; or the player of this move is known to exist
--   checkpoint      {job, position} that the rows continue. A row with an empty id only advances it.
--   spare_splits    the number of future splits whose buckets the caller has declared
--   prefetched      by period, {stored state, offsets, records} as the caller has read them. A row has the
--                   offset of its entry and its record; or for a new player, the offset and the length of
--                   the page's padding; or the offset 0 if the script must search the page.
--   row_numbers, omitted_ids    see omitted_rows.lua
-- A period's update in the reply is a boolean if the assumptions hold. It says whether to compact the log.
-- Payload: {result, whether cleanup is due, report, whether moves may be pending, old values}.
-- With a report, each row's old value is the old record, or the old sort value if there was no record. It is
-- true if the score did not change, false if there was none, and "" for a repeated idempotency key.
-- The result is the number of rows processed, or in its detailed form {that number, rejected {{row, reason,
-- period}}, removed {{row, period, sort value}}, an untracked board's sort values, skipped {{row, period}},
-- the number of rows that an earlier run had applied, whether a move found its player}.
-- row_report.lua describes the report.
local shard = require("shard")
local records = require("record")
local page_access = require("page_access")
local header = require("header")
local log = require("log")
local scores = require("scores")
local writers = require("writers")
local apply_keep_rule = require("keep_rule")

local rules, request, call, action = shard.rules, shard.request, redis.call, ARGV[3]
local writer, sequence, sent_us, report, assumptions, encoded_ids, hashes, sort_values, templates, suffixes =
  cmsgpack.unpack(ARGV[4])
request.packed_ids = { encoded_ids, templates, suffixes }
local tiebreaks, previous, checkpoint = request.tiebreaks, request.previous, request.checkpoint

if shard.is_redefined() then
  return require("common").reject_request("redefined")
end

local open_periods, needs_validation =
  {}, request.ended_periods or request.expired or request.routes or checkpoint
for i = 1, #assumptions do
  open_periods[i] = header.open_period(assumptions[i])
  needs_validation = needs_validation
    or open_periods[i].is_fully_decoded
    or not open_periods[i].row_key_offset
end
local status, result, old_values = writers.check_write(writer, sequence, sent_us)
local is_blocked
if needs_validation or writers.board_lock_owner or rules.journal or status ~= "new" then
  local rejection
  rejection, is_blocked =
    require("validate_request").check_request(open_periods, hashes, sort_values, status, result)
  if rejection then
    return rejection
  end
end

local membership = (shard.packed_segment_rules or request.segments) and require("membership")
if membership then
  local rejection = membership.prepare_write(open_periods, hashes, status)
  if rejection then
    return rejection
  end
end
local append_outbox = rules.regions and require("append_outbox")
if append_outbox then
  local rejection = status == "new" and append_outbox.prepare_write(open_periods, sort_values)
  if rejection then
    return rejection
  end
end
local has_bans = status == "new" and sort_values and action ~= "restore" and writers.has_bans()
if
  request.omitted_ids
  and status == "new"
  and (is_blocked or (has_bans and require("omitted_rows").includes_banned_player()))
then
  return require("common").reject_request("needs_all_rows")
end
if request.prefetched then
  for _, period in ipairs(open_periods) do
    local stored_state, offsets, old_records = unpack(request.prefetched[period.name])
    if stored_state == period.stored_state then
      period.offsets, period.old_records = offsets, old_records
    end
  end
end
-- By page key: whether this call has made the page's prefetched offsets stale, and otherwise how many bytes
-- it has appended to the page.
local restructured_pages, appended_bytes = {}, {}
-- Segments and regions can change a record after `change_row`, so their report must read it again.
local caches_records = report and rules.track and not (membership or append_outbox) and encoded_ids[2]
for i = 1, caches_records and #open_periods or 0 do
  open_periods[i].record_by_id = {}
end
local processed_count, last_sort_value, last_old_sort_value = 0, false, false

-- Returns the result in its detailed form, to which the caller adds.
local function get_detailed_result()
  result = type(result) == "table" and result or { 0, {}, {}, {}, {}, 0, false }
  return result
end

-- Changes a row in route[step] and the periods before it. They all check it before any commits.
-- Returns the reason and the period if it is rejected.
local function change_row(row, route, step, timestamp_us, event_time_us)
  local period, encoded_id = route[step], encoded_ids[row]
  local key = period.row_key_offset and KEYS[period.row_key_offset + row]
    or require("buckets").get_key(period, hashes[row])
  local bytes, old_record, position, padding_bytes
  local offset = period.offsets and period.offsets[row]
  if offset and offset > 0 and not restructured_pages[key] then
    old_record, position = period.old_records[row], offset + 1
    if type(old_record) == "number" then
      local skipped_bytes = appended_bytes[key] or 0
      offset, padding_bytes = offset + skipped_bytes, old_record - skipped_bytes
      old_record, position = false, nil
    end
  elseif rules.track then
    bytes, shard.work = call("GET", key), shard.work + 3.5
    old_record, position = page_access.find_record(bytes, templates[row], suffixes[row])
  else
    old_record = call("HGET", key, encoded_id)
  end
  local old_sort_value, sort_value, new_timestamp_us, tiebreak = nil, false, nil, nil
  if old_record then
    old_sort_value = records.get_sort_value(old_record)
    timestamp_us = append_outbox
        and not event_time_us
        and append_outbox.get_later_timestamp(old_record, timestamp_us)
      or timestamp_us
  elseif previous and previous[row] then
    local state, uncounted_periods = period.state, request.unfounded and request.unfounded[row]
    old_sort_value = previous[row]
    if
      old_sort_value < state.exact_cutoff
      or state.player_count == state.tier_size
      or (uncounted_periods and uncounted_periods[period.name])
    then
      return "previous", period
    end
  elseif sort_values and period.state.player_count >= 2 ^ 31 - 1 then
    return "shard_full", period
  end
  if sort_values then
    tiebreak = tiebreaks and tiebreaks[row]
    sort_value, new_timestamp_us, tiebreak = apply_keep_rule(
      sort_values[row],
      tiebreak,
      timestamp_us,
      event_time_us,
      old_sort_value,
      old_record,
      period,
      encoded_id
    )
    if sort_value == nil then
      return new_timestamp_us, period
    end
  end

  if step > 1 then
    shard.work = shard.work + 4
    local reason, rejecting_period = change_row(row, route, step - 1, timestamp_us, event_time_us)
    if reason then
      return reason, rejecting_period
    end
  else
    last_sort_value, last_old_sort_value = sort_value or old_sort_value, old_sort_value
    if report then
      old_values[row] = last_sort_value == old_sort_value or old_record or old_sort_value or false
      if not rules.track then
        get_detailed_result()[4][row] = last_sort_value
      end
    end
  end

  local old_codes, codes, assignment_times, has_new_times, record
  if membership then
    old_codes, codes, assignment_times, has_new_times =
      membership.resolve_assignment(row, period, old_record, timestamp_us, event_time_us)
  end
  if sort_value or (old_sort_value and not sort_values) then
    assignment_times = membership
      and sort_value
      and membership.pack_times(codes, assignment_times, new_timestamp_us)
    record = sort_value
      and records.encode_record(
        sort_value,
        tiebreak,
        new_timestamp_us,
        sort_value == 0 and sort_values[row] ~= 0,
        codes,
        assignment_times,
        old_record
      )
    if membership then
      membership.log_change(
        period,
        hashes[row],
        encoded_id,
        old_sort_value,
        old_record,
        old_codes,
        sort_value,
        record,
        codes
      )
    end
    local is_in_tier =
      scores.replace_score(period, hashes[row], encoded_id, old_sort_value, old_record, sort_value, record)
    if rules.track then
      local template, suffix = templates[row], suffixes[row]
      local written_bytes = padding_bytes
        and require("page").append_entry(key, offset, padding_bytes, "", suffix, record)
      if written_bytes then
        appended_bytes[key], shard.work = (appended_bytes[key] or 0) + written_bytes, shard.work + 1
      elseif page_access.write_record(key, bytes, old_record, position, template, suffix, record) then
        restructured_pages[key], shard.work = true, shard.work + (bytes == nil and 11 or 7)
      end
    elseif is_in_tier then
      call("HSET", key, encoded_id, record)
    elseif old_record then
      call("HDEL", key, encoded_id)
    end
    if not sort_value then
      table.insert(get_detailed_result()[3], { row, period.name, old_sort_value })
    end
    if rules.journal then
      local kind, append_journal = sort_value and "score" or "remove", require("common").append_journal
      append_journal(
        kind,
        period.name,
        encoded_id,
        sort_value,
        tiebreak or false,
        sort_value and new_timestamp_us,
        sort_value and codes,
        assignment_times
      )
      shard.work = shard.work + 4
    end
    period.changed, shard.work = true, shard.work + 2.5
  elseif (old_codes ~= codes or has_new_times) and old_record then
    local is_dated = event_time_us or request.copied
    old_record = membership.reassign_record(
      period,
      key,
      hashes[row],
      encoded_id,
      old_record,
      old_codes,
      codes,
      assignment_times,
      is_dated
    )
  end
  if caches_records then
    period.record_by_id[encoded_id] = record or (sort_values and old_record) or false
  end
  if append_outbox then
    local submitted_value, submitted_tiebreak = sort_values and sort_values[row], tiebreaks and tiebreaks[row]
    append_outbox.record_change(
      period.name,
      row,
      encoded_id,
      old_record,
      record,
      submitted_value,
      submitted_tiebreak,
      timestamp_us
    )
  end
end

if status == "resent" then
  processed_count = type(result) == "table" and result[1] or result
else
  result, old_values = false, report and { false }
  local times, timestamps_us, routes, latest_us =
    request.times, request.timestamps_us, request.routes, writers.last_timestamp_us
  local row_handler = membership
      and membership.wrap_row_handler(change_row, get_detailed_result, encoded_ids, hashes, sort_values)
    or change_row
  local validating_handler = has_bans or is_blocked or routes or request.keys or not open_periods[1]
  if validating_handler or action == "ban" or action == "evict" or (action == "set" and open_periods[2]) then
    validating_handler = require("validate_row").wrap_row_handler(
      row_handler,
      get_detailed_result,
      { encoded_ids, sort_values, has_bans, is_blocked, old_values }
    )
  end
  if checkpoint then
    local inner_handler = validating_handler or row_handler
    validating_handler = function(row, ...)
      if encoded_ids[row] ~= "" then
        return inner_handler(row, ...)
      end
    end
  end
  -- The report is built after the rows are stored, and must fit the budget too.
  local work_per_row = (rules.track and 2.5 or 3.5) + (report and 6.5 or 0) + (membership and 0.7 or 0)
  local budget, last_index = shard.WORK_BUDGET, #open_periods
  if not timestamps_us and sent_us > latest_us then
    latest_us = sent_us
  end
  for row = 1, #encoded_ids do
    local event_time_us = times and times[row]
    local timestamp_us = event_time_us or (timestamps_us and timestamps_us[row]) or latest_us + 1
    if timestamp_us > latest_us and not event_time_us and not request.copied then
      latest_us = timestamp_us
    end
    if old_values then
      old_values[row] = false
    end
    local route = routes and routes[request.route_by_row[row]] or open_periods
    local reason, period = (validating_handler or row_handler)(
      row,
      route,
      routes and #route or last_index,
      timestamp_us,
      event_time_us
    )
    if reason then
      table.insert(get_detailed_result()[2], { row, reason, period and period.name or false })
      if not request.independent then
        break
      end
    end
    processed_count = row
    if shard.work + row * work_per_row > budget then
      break
    end
  end
  writers.last_timestamp_us = latest_us
  if membership then
    membership.finish_write(open_periods)
  end
  for i = 1, last_index do
    if open_periods[i].changed then
      scores.save_period(open_periods[i], processed_count + 100 / last_index - 100 / last_index % 1)
    end
  end
  if append_outbox then
    append_outbox.finish_write(open_periods, encoded_ids, processed_count)
  end
  if request.keys then
    require("idempotency").record_last_use()
  end
  if checkpoint then
    require("checkpoints").advance_positions(open_periods, checkpoint[1], checkpoint[2] + processed_count)
  end
  if request.omitted_ids then
    processed_count = require("omitted_rows").renumber_result(processed_count, result and result[2] or {})
  end
  if result then
    result[1] = processed_count
  else
    result = processed_count
  end
end
-- On a resend this write is what a following WAIT waits for.
writers.record_result(writer, sequence, result, old_values)

local first_period = open_periods[1]
if
  report
  and result == 1
  and last_sort_value
  and not (needs_validation or first_period.is_fully_decoded)
  and report ~= "members"
then
  -- The common case: one row, far outside the tier.
  local state, tail, summary = first_period.state, false, false
  if
    report == "rank_counts"
    and last_sort_value > state.admission_cutoff
    and (last_old_sort_value or last_sort_value) > state.admission_cutoff
  then
    tail, summary = log.read_missing_data(first_period)
  end
  report = (tail or report == "sort_value")
      and { last_sort_value, state.player_count, state.tier_size, tail, summary }
    or report
end
if type(report) == "string" then
  local row_count = math.min(processed_count, #encoded_ids)
  report = require("row_report").build_report(
    open_periods,
    encoded_ids,
    hashes,
    row_count,
    result,
    report,
    is_blocked,
    old_values
  )
end
local updates = {}
for i = 1, #open_periods do
  updates[i] = open_periods[i].is_fully_decoded and require("period").build_update(open_periods[i], true)
    or open_periods[i].compaction_due
end
local has_expired_keys = writers.last_keyed_write_us
  and writers.last_keyed_write_us + (rules.idempotency_window + 1) * 1e6 < sent_us
local has_pending_moves = membership and membership.append_updates(updates, encoded_ids) or false
return cmsgpack.pack({
  "ok",
  updates,
  { result, shard.cleanup_due or has_expired_keys, report, has_pending_moves, old_values },
})
