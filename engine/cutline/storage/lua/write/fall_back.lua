-- Hands a row that write_one.lua does not cover to write_rows.lua, in the same call. The linker provides that
-- script as `run_fallback`. Returns a list whose one element is its reply.
-- luacheck: read globals run_fallback, ignore 311
local function fall_back()
  local writer, sequence, sent_us, hash, sort_value, timestamp_us, known_bytes, known_checksum, cursor =
    struct.unpack("<c8dddddIc8", ARGV[4])
  local request, assumptions, report = {}, {}, false
  for state_index = 6, #KEYS - 5, 6 do
    local name, bucket_count = string.sub(KEYS[state_index], #KEYS[1] - #"revision" + 1, -#":state" - 1), nil
    bucket_count, cursor = struct.unpack("<I", ARGV[4], cursor)
    assumptions[#assumptions + 1] =
      { name, bucket_count, false, state_index + 4, known_bytes, known_checksum }
    known_bytes, known_checksum = 0, ""
  end
  --% if timestamp == "event"
  request.times = { timestamp_us }
  --% elif timestamp == "client"
  request.timestamps_us = { timestamp_us }
  --% endif
  --% if report == "rank_counts"
  report = "rank_counts"
  --% elif report == "sort_value"
  report = "sort_value"
  --% endif
  request.keys = ARGV[8] and { cmsgpack.unpack(ARGV[8]) }
  local sort_values = ARGV[3] ~= "remove" and { sort_value }
  -- stylua: ignore
  local rows = cmsgpack.pack(writer, sequence, sent_us, report, assumptions, { ARGV[5] }, { hash },
    sort_values, { ARGV[6] }, { ARGV[7] })
  return { run_fallback(KEYS, { ARGV[1], cmsgpack.pack(request), ARGV[3], rows }) }
end

return fall_back
