// A MetaTrader 5 script that forecasts the chart's symbol from its last closed bars.
//
// NOT RUN IN METATRADER: it is written against the ONNX pages of the MQL5 reference.
//
//   torch-ginar fit EURUSD_H4.csv --out eurusd.ginar --input-len 24 --horizon 6
//   torch-ginar export eurusd.ginar
//
// Then copy eurusd.onnx to the terminal's MQL5\Files folder, and run this on an H4 chart.
#property script_show_inputs

input string ModelFile = "eurusd.onnx";
input int    InputLen  = 24;  // as given to fit
input int    Horizon   = 6;

// The next bar's time. The currency market has none on Saturday and Sunday.
datetime NextBar(datetime time)
  {
   MqlDateTime parts;
   do
     {
      time += PeriodSeconds();
      TimeToStruct(time, parts);
     }
   while(parts.day_of_week == SATURDAY || parts.day_of_week == SUNDAY);
   return time;
  }

void OnStart()
  {
   MqlRates bars[];  // oldest first; bar 0 is still open, and is left out
   if(CopyRates(_Symbol, _Period, 1, InputLen, bars) != InputLen)
     {
      Print("The chart has too few bars");
      return;
     }
   double history[], forecast[], lower[], upper[];
   long times[];  // the server's clock, as in the exported bars that the model was fitted on
   ArrayResize(history, InputLen);
   ArrayResize(times, InputLen + Horizon);
   ArrayResize(forecast, Horizon);
   ArrayResize(lower, Horizon);
   ArrayResize(upper, Horizon);
   for(int row = 0; row < InputLen; row++)
     {
      history[row] = bars[row].close;
      times[row] = (long)bars[row].time;
     }
   for(int row = InputLen; row < InputLen + Horizon; row++)
      times[row] = (long)NextBar((datetime)times[row - 1]);

   long model = OnnxCreate(ModelFile, ONNX_DEFAULT);
   if(model == INVALID_HANDLE)
     {
      Print("Cannot load ", ModelFile, ": error ", GetLastError());
      return;
     }
   // The batch is dynamic, so every shape must be set.
   ulong history_shape[] = {1, 0, 1}, times_shape[] = {1, 0}, output_shape[] = {1, 0, 1};
   history_shape[1] = InputLen;
   times_shape[1] = InputLen + Horizon;
   output_shape[1] = Horizon;
   bool ok = OnnxSetInputShape(model, 0, history_shape) && OnnxSetInputShape(model, 1, times_shape);
   for(int output = 0; output < 3; output++)
      ok = ok && OnnxSetOutputShape(model, output, output_shape);

   if(ok && OnnxRun(model, ONNX_NO_CONVERSION, history, times, forecast, lower, upper))
      for(int step = 0; step < Horizon; step++)
         PrintFormat("%s  %.5f  (%.5f to %.5f)", TimeToString((datetime)times[InputLen + step]),
                     forecast[step], lower[step], upper[step]);
   else
      Print("The model did not run: error ", GetLastError());
   OnnxRelease(model);
  }
